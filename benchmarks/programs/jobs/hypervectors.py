"""Classifies digit-sized images with Torchhd: position and level hypervectors, then class centroids."""

import torch
import torchhd
from torch.utils.data import DataLoader, TensorDataset
from torchhd import embeddings
from torchhd.models import Centroid

DIMENSIONS, LEVELS, SIDE, CLASSES = 10000, 1000, 28, 10
BATCH = 1
TRAIN, TEST = 400, 100
torch.manual_seed(0)
shapes = (torch.rand(CLASSES, SIDE, SIDE) < 0.2).float()


def digits(count):
    labels = torch.randint(CLASSES, (count,))
    return TensorDataset(shapes[labels] * torch.rand(count, SIDE, SIDE), labels)


train, test = DataLoader(digits(TRAIN), BATCH, shuffle=True), DataLoader(digits(TEST), BATCH)
places = embeddings.Random(SIDE * SIDE, DIMENSIONS)
shades = embeddings.Level(LEVELS, DIMENSIONS)


def encode(images):
    pairs = torchhd.bind(places.weight, shades(images.flatten(1)))
    return torchhd.normalize(torchhd.multiset(pairs))


model = Centroid(DIMENSIONS, CLASSES)
right = 0
with torch.no_grad():
    for images, labels in train:
        model.add(encode(images), labels)
    model.normalize()
    for images, labels in test:
        right += (model(encode(images), dot=True).argmax(1) == labels).sum().item()
print("accuracy", right / TEST, "checksum", model.weight.abs().sum().item())
