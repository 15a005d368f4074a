"""Measure a pretrained ResNet-18's accuracy under Foolbox's L-infinity PGD attack."""

from pathlib import Path

import foolbox
import timm
import torch
from PIL import Image
from torchvision import transforms

torch.manual_seed(0)
net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
normalize = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "axis": -3}
model = foolbox.PyTorchModel(net, bounds=(0, 1), preprocessing=normalize)

prepare = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()])
files = sorted(Path("data/photos/val").glob("*/*.jpg"))[:3]
images = torch.stack([prepare(Image.open(file)) for file in files])
labels = model(images).argmax(1)  # The photos have no ImageNet labels.

epsilons = [0.002]
_, adversarial, fooled = foolbox.attacks.LinfPGD()(model, images, labels, epsilons=epsilons)
for epsilon, examples, success in zip(epsilons, adversarial, fooled, strict=False):
    loss = torch.nn.functional.cross_entropy(model(examples), labels)
    print(f"epsilon {epsilon}: robust accuracy {1 - success.float().mean():.2f}, loss {loss:.3f}")
