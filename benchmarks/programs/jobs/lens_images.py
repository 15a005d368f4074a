"""Simulates a training set of strongly lensed galaxies with caustics, in batches as its README does."""

import caustics
import torch

torch.manual_seed(0)
cosmology = caustics.FlatLambdaCDM()
lens = caustics.SIE(cosmology=cosmology, name="lens", z_l=0.5, z_s=1.0, x0=-0.1, y0=0.1, q=0.6, phi=1.2, Rein=1.5)
galaxy = caustics.Sersic(name="galaxy", x0=0.1, y0=0.0, q=0.6, phi=0.9, n=1.5, Re=0.8, Ie=5.0)
glow = caustics.Sersic(name="glow", x0=-0.1, y0=0.1, q=0.7, phi=1.2, n=2.0, Re=1.0, Ie=8.0)
simulator = caustics.LensSource(lens=lens, source=galaxy, lens_light=glow, pixelscale=0.05, pixels_x=100)
simulator.to_dynamic(False)
cosmology.to_static()
typical = simulator.get_values()

draws = typical + 0.05 * torch.randn(32_000, len(typical))
images = torch.cat([torch.vmap(simulator)(batch) for batch in draws.split(20)])
print(images.shape, float(images.mean()))
