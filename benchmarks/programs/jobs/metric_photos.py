"""Learns photo embeddings on the GPU with pytorch-metric-learning's MetricLossOnly trainer and a proxy loss."""

import torch
from pytorch_metric_learning import losses, samplers, trainers
from torchvision import datasets, models, transforms

torch.manual_seed(0)
device = torch.device("cuda")
augment = transforms.Compose(
    [
        transforms.Resize(64),
        transforms.RandomResizedCrop(64, scale=(0.16, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)
photos = datasets.ImageFolder("data/photos/train", transform=augment)

trunk = models.resnet18()
trunk.fc = torch.nn.Identity()
parts = {"trunk": trunk.to(device), "embedder": torch.nn.Linear(512, 64).to(device)}
loss = losses.NormalizedSoftmaxLoss(num_classes=len(photos.classes), embedding_size=64).to(device)
optimizers = {
    f"{name}_optimizer": torch.optim.Adam(part.parameters(), lr=1e-4, weight_decay=1e-4)
    for name, part in {**parts, "metric_loss": loss}.items()
}
trainer = trainers.MetricLossOnly(
    models=parts,
    optimizers=optimizers,
    batch_size=32,
    loss_funcs={"metric_loss": loss},
    dataset=photos,
    sampler=samplers.MPerClassSampler(photos.targets, m=8, length_before_new_iter=len(photos)),
)
trainer.train(num_epochs=15)
