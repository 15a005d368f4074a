"""Reconstructs radial eight-coil MRI slices by conjugate-gradient SENSE with torchkbnufft's operators."""

import numpy as np
import torch
import torchkbnufft as tkbn
from skimage.data import shepp_logan_phantom
from skimage.transform import resize, rotate

torch.manual_seed(0)
SIZE, COILS, SPOKES, SLICES, STEPS = (256, 256), 8, 200, 2, 8

angles = np.arange(SPOKES) * np.pi * (5**0.5 - 1) / 2
radius = np.linspace(-np.pi, np.pi, 2 * SIZE[0])
ktraj = torch.tensor(np.stack([np.outer(f(angles), radius).ravel() for f in (np.sin, np.cos)]), dtype=torch.float32)
rows, columns = np.meshgrid(*(np.linspace(-1, 1, n) for n in SIZE), indexing="ij")
places = np.arange(COILS) * 2 * np.pi / COILS
maps = np.stack([np.exp(1j * a - (rows - np.sin(a)) ** 2 - (columns - np.cos(a)) ** 2) for a in places])
smaps = torch.tensor(maps / np.linalg.norm(maps, axis=0), dtype=torch.complex64)[None]

forward = tkbn.KbNufft(im_size=SIZE)
adjoint = tkbn.KbNufftAdjoint(im_size=SIZE)


def normal(image):
    return adjoint(forward(image, ktraj, smaps=smaps, norm="ortho"), ktraj, smaps=smaps, norm="ortho")


def dot(a, b):
    return (a.conj() * b).sum().real


phantom = resize(shepp_logan_phantom(), SIZE)
for index in range(SLICES):
    truth = torch.tensor(rotate(phantom, 10 * index), dtype=torch.complex64)[None, None]
    kspace = forward(truth, ktraj, smaps=smaps, norm="ortho")
    kspace = kspace + 1e-3 * torch.randn_like(kspace)
    residual = adjoint(kspace, ktraj, smaps=smaps, norm="ortho")
    image, direction, energy = torch.zeros_like(residual), residual, dot(residual, residual)
    for _ in range(STEPS):
        product = normal(direction)
        step = energy / dot(direction, product)
        image, residual = image + step * direction, residual - step * product
        before, energy = energy, dot(residual, residual)
        direction = residual + energy / before * direction
    print(index, "relative error", float((image - truth).norm() / truth.norm()))
