"""Trains a ResNet-50 on a folder of photos with Lightning's Trainer."""

import lightning as L
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models
from torchvision import transforms as T


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = models.resnet50(num_classes=4)

    def training_step(self, batch):
        images, labels = batch
        loss = torch.nn.functional.cross_entropy(self.net(images), labels)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


normalize = T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
augment = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor(), normalize])
# Each photo appears four times, so that an epoch is not tiny beside its checkpoint.
photos = torch.utils.data.ConcatDataset([datasets.ImageFolder("data/photos/train", augment)] * 4)
L.Trainer(max_epochs=3).fit(Classifier(), DataLoader(photos, batch_size=32, shuffle=True))
