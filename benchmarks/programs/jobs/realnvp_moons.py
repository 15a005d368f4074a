"""Fits a normflows Real NVP to the two-moons density by maximum likelihood."""

import normflows as nf
import torch

torch.manual_seed(0)
layers = []
for _ in range(32):
    layers.append(nf.flows.AffineCouplingBlock(nf.nets.MLP([1, 64, 64, 2], init_zeros=True)))
    layers.append(nf.flows.Permute(2, mode="swap"))
model = nf.NormalizingFlow(nf.distributions.base.DiagGaussian(2), layers)
target = nf.distributions.TwoMoons()
optimizer = torch.optim.Adam(model.parameters(), lr=5e-4, weight_decay=1e-5)

losses = []
for _step in range(300):
    optimizer.zero_grad()
    loss = model.forward_kld(target.sample(512))
    if torch.isfinite(loss):
        loss.backward()
        optimizer.step()
    losses.append(loss.item())
print("loss", sum(losses[-20:]) / 20)
