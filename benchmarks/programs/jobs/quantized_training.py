"""Trains the LeNet of Brevitas's getting-started guide, with 4-bit weights and activations, on small images."""

import brevitas.nn as qnn
import torch
from brevitas.quant import Int32Bias
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


class QuantLeNet(nn.Module):
    def __init__(self):
        super().__init__()
        weights = {"bias": True, "weight_bit_width": 4, "bias_quant": Int32Bias}
        self.quant_inp = qnn.QuantIdentity(bit_width=4, return_quant_tensor=True)
        self.conv1, self.conv2 = qnn.QuantConv2d(3, 6, 5, **weights), qnn.QuantConv2d(6, 16, 5, **weights)
        self.fc1, self.fc2 = qnn.QuantLinear(16 * 5 * 5, 120, **weights), qnn.QuantLinear(120, 84, **weights)
        self.fc3 = qnn.QuantLinear(84, 10, **weights)
        self.relus = nn.ModuleList(qnn.QuantReLU(bit_width=4, return_quant_tensor=True) for _ in range(4))

    def forward(self, x):
        out = F.max_pool2d(self.relus[0](self.conv1(self.quant_inp(x))), 2)
        out = F.max_pool2d(self.relus[1](self.conv2(out)), 2)
        out = self.relus[2](self.fc1(out.reshape(out.shape[0], -1)))
        return self.fc3(self.relus[3](self.fc2(out)))


classes = torch.randint(10, (10_000,))
images = TensorDataset(0.15 * torch.randn(10, 3, 32, 32)[classes] + torch.randn(10_000, 3, 32, 32), classes)
loader = DataLoader(images, batch_size=100, shuffle=True)
model = QuantLeNet()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for epoch in range(5):
    for inputs, labels in loader:
        loss = F.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(epoch, loss.item())
