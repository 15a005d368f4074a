"""Trains egnn-pytorch's quick-start network to take the noise out of protein-sized chains of coordinates."""

import torch
from egnn_pytorch import EGNN_Network
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
CHAINS, LENGTH = 256, 1024
residues = torch.randint(0, 21, (CHAINS, LENGTH))
positions = torch.randn(CHAINS, LENGTH, 3).cumsum(1)
loader = DataLoader(TensorDataset(residues, positions), batch_size=1, shuffle=True)

net = EGNN_Network(
    num_tokens=21, num_positions=LENGTH, dim=32, depth=3, num_nearest_neighbors=8, coor_weights_clamp_value=2.0
).cuda()
optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)

for epoch in range(7):
    total = 0.0
    for tokens, clean in loader:
        tokens, clean = tokens.cuda(), clean.cuda()
        mask = torch.ones_like(tokens, dtype=torch.bool)
        _, denoised = net(tokens, clean + torch.randn_like(clean), mask=mask)
        loss = torch.nn.functional.mse_loss(denoised, clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(epoch, total / len(loader))
