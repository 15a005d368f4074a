"""Remove half of a ResNet-50's channels with Torch-Pruning, then fine-tune it on a folder of photos."""

import timm
import torch
import torch_pruning as tp
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

torch.manual_seed(0)
model = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=4).eval()
example = torch.randn(1, 3, 224, 224)
before = tp.utils.count_ops_and_params(model, example)
importance = tp.importance.GroupMagnitudeImportance(p=2)
tp.pruner.BasePruner(model, example, importance, pruning_ratio=0.5, ignored_layers=[model.fc], round_to=8).step()
print("operations and parameters:", before, "->", tp.utils.count_ops_and_params(model, example))

augment = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)
photos = datasets.ImageFolder("data/photos/train", augment)
loader = DataLoader(photos, batch_size=32, shuffle=True, num_workers=2, pin_memory=True)

model = model.cuda().train()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
for epoch in range(10):
    total = 0.0
    for images, labels in loader:
        images, labels = images.cuda(), labels.cuda()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(loader):.3f}")
