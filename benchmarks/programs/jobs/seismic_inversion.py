"""Full-waveform inversion with Deepwave: recover a layered velocity model from simulated surface shots."""

import deepwave
import torch
from scipy.ndimage import gaussian_filter

torch.manual_seed(0)
width, depth, spacing = 300, 125, 8.0
shots, receivers, frequency, samples, dt = 8, 100, 15, 400, 0.004
EPOCHS = 2

across, down = torch.meshgrid(torch.arange(width), torch.arange(depth), indexing="ij")
truth = 1500 + 250 * torch.floor((down + 8 * torch.sin(across / 40)).clamp(min=0) / 16)
velocity = torch.tensor(1 / gaussian_filter(1 / truth.numpy(), 15)).requires_grad_()

source_at = torch.full((shots, 1, 2), 2)
source_at[:, 0, 0] = torch.linspace(10, width - 10, shots).long()
receiver_at = torch.full((shots, receivers, 2), 2)
receiver_at[:, :, 0] = torch.arange(receivers) * 3
wavelet = deepwave.wavelets.ricker(frequency, samples, dt, 1.5 / frequency).repeat(shots, 1, 1)


def record(model):
    return deepwave.scalar(
        model,
        spacing,
        dt,
        source_amplitudes=wavelet,
        source_locations=source_at,
        receiver_locations=receiver_at,
        pml_freq=frequency,
    )[-1]


observed = record(truth)
optimizer = torch.optim.Adam([velocity], lr=10)
for epoch in range(EPOCHS):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(record(velocity), observed)
    loss.backward()
    optimizer.step()
    print(epoch, loss.item())
print("velocity error", (velocity - truth).abs().mean().item())
