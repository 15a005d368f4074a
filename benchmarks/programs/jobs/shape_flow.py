"""Move one 3D point cloud onto another along the gradient of GeomLoss's Sinkhorn divergence."""

import torch
from geomloss import SamplesLoss

torch.manual_seed(0)
POINTS, STEPS = 3000, 5

sphere = 0.3 * torch.nn.functional.normalize(torch.randn(POINTS, 3), dim=1)
around, tube = 2 * torch.pi * torch.rand(2, POINTS)
radius = 0.35 + 0.12 * tube.cos()
torus = torch.stack([radius * around.cos(), radius * around.sin(), 0.12 * tube.sin()], dim=1) + 0.2

divergence = SamplesLoss("sinkhorn", p=2, blur=0.05)
cloud = sphere.clone().requires_grad_()
for step in range(STEPS):
    loss = divergence(cloud, torus)
    (gradient,) = torch.autograd.grad(loss, [cloud])
    with torch.no_grad():
        cloud -= 0.3 * POINTS * gradient
    print(step, loss.item())
print("distance to the target", torch.cdist(cloud, torus).min(1).values.mean().item())
