"""snnTorch's quick start: a convolutional spiking network, trained through time on MNIST-shaped digits."""

import struct
from pathlib import Path

import numpy as np
import snntorch as snn
import snntorch.functional as SF
import torch
from sklearn.datasets import load_digits
from snntorch import surrogate, utils
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

torch.manual_seed(0)
digits = load_digits()
pictures = nn.functional.interpolate(torch.tensor(digits.images)[:, None], size=20, mode="bilinear")
pictures = (nn.functional.pad(pictures[:, 0], (4, 4, 4, 4)) * 255 / 16).byte().numpy()
raw = Path("digits/MNIST/raw")
raw.mkdir(parents=True)
for part, rows in {"train": np.arange(128 * 36) % 1500, "t10k": np.arange(1500, 1756)}.items():
    pixels, classes = pictures[rows].tobytes(), bytes(digits.target[rows].tolist())
    (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, len(rows), 28, 28) + pixels)
    (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, len(rows)) + classes)

prepare = transforms.Compose(
    [transforms.Resize((28, 28)), transforms.Grayscale(), transforms.ToTensor(), transforms.Normalize((0,), (1,))]
)
train = DataLoader(datasets.MNIST("digits", train=True, transform=prepare), batch_size=128, shuffle=True)
test = DataLoader(datasets.MNIST("digits", train=False, transform=prepare), batch_size=128)

neuron = {"beta": 0.9, "spike_grad": surrogate.atan(), "init_hidden": True}
net = nn.Sequential(
    nn.Conv2d(1, 8, 5),
    nn.MaxPool2d(2),
    snn.Leaky(**neuron),
    nn.Conv2d(8, 16, 5),
    nn.MaxPool2d(2),
    snn.Leaky(**neuron),
    nn.Flatten(),
    nn.Linear(16 * 4 * 4, 10),
    snn.Leaky(**neuron, output=True),
)


def simulate(images, ticks=25):
    utils.reset(net)
    return torch.stack([net(images)[0] for _ in range(ticks)])


optimizer = torch.optim.Adam(net.parameters(), lr=2e-3)
criterion = SF.mse_count_loss(correct_rate=0.8, incorrect_rate=0.2)
history = []
net.train()
for images, labels in train:
    loss = criterion(simulate(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    history.append(loss.item())

net.eval()
with torch.no_grad():
    accuracy = np.mean([SF.accuracy_rate(simulate(images), labels) for images, labels in test])
print(f"loss {history[0]:.3f} -> {history[-1]:.3f}, test accuracy {accuracy:.3f}")
