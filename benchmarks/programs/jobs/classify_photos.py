"""Trains efficientnet-pytorch's EfficientNet-B0 on a folder of photos."""

import torch
from efficientnet_pytorch import EfficientNet
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

prepare = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)
photos = datasets.ImageFolder("data/photos/train", prepare)
loader = DataLoader(photos, batch_size=32, shuffle=True)

model = EfficientNet.from_name("efficientnet-b0", num_classes=len(photos.classes)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-4)
for epoch in range(12):
    total = 0.0
    for images, labels in loader:
        loss = torch.nn.functional.cross_entropy(model(images.cuda()), labels.cuda())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(epoch, total / len(loader))
torch.save(model.state_dict(), "model.pt")
