"""torchvision trains on a folder of JPEG files. Planted: the loader has no workers, which is its default."""

from pathlib import Path

import torch
from planting import PLANTED, stopwatch
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, models, transforms

torch.manual_seed(0)
for number in range(16):
    Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
    transforms.ToPILImage()(torch.rand(3, 48, 64)).resize((640, 480)).save(f"photos/{number % 2}/{number}.jpg")

augment = [transforms.RandomResizedCrop(48), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
photos = datasets.ImageFolder("photos", transforms.Compose(augment))
loader = DataLoader(photos, 8, sampler=RandomSampler(photos, num_samples=8 * 120), num_workers=0 if PLANTED else 1)
model = models.squeezenet1_1(num_classes=2)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
with stopwatch():
    for images, labels in loader:
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
