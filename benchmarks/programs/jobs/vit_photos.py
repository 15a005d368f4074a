"""Trains vit-pytorch's basic ViT from scratch on a folder of photos."""

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from vit_pytorch import ViT

torch.manual_seed(0)
augment = transforms.Compose(
    [transforms.RandomResizedCrop(256), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
)
photos = datasets.ImageFolder("data/photos/train", augment)
loader = DataLoader(photos, batch_size=64, shuffle=True)
model = ViT(
    image_size=256,
    patch_size=32,
    num_classes=4,
    dim=1024,
    depth=6,
    heads=16,
    mlp_dim=2048,
    dropout=0.1,
    emb_dropout=0.1,
).cuda()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-5)

for epoch in range(12):
    total = 0
    for images, labels in loader:
        images, labels = images.cuda(), labels.cuda()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(epoch, total / len(loader))
