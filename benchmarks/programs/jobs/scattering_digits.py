"""Trains a linear classifier on Kymatio's wavelet scattering of small pictures, as its MNIST example does."""

import torch

# kymatio.torch also imports the 3D transform, which needs an older SciPy.
from kymatio.scattering2d.frontend.torch_frontend import ScatteringTorch2D
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms


class Digits(Dataset):
    pixels, labels = torch.randint(0, 256, (1280, 28, 28), dtype=torch.uint8), torch.randint(0, 10, (1280,))
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.1307, 0.3081)])

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, number):
        return self.prepare(Image.fromarray(self.pixels[number].numpy())), int(self.labels[number])


loader = DataLoader(Digits(), batch_size=128, shuffle=True, num_workers=4)
scattering = ScatteringTorch2D(J=2, shape=(28, 28))
model = nn.Sequential(nn.Flatten(1, 2), nn.BatchNorm2d(81), nn.Flatten(), nn.Linear(81 * 7 * 7, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)
for _ in range(9):
    for pictures, labels in loader:
        loss = nn.functional.cross_entropy(model(scattering(pictures)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(loss.item())
