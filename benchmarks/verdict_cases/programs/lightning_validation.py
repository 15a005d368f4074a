"""Lightning trains an autoencoder. Planted: val_check_interval=10, meant as 10% of an epoch, is every 10 batches."""

import lightning
import torch
from planting import PLANTED, stopwatch
from torch import nn
from torch.utils.data import DataLoader


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 64, 4, 2, 1), nn.ReLU())
        self.decoder = nn.Sequential(nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.ReLU(), nn.Conv2d(32, 3, 3, padding=1))

    def error(self, images):
        return nn.functional.mse_loss(self.decoder(self.encoder(images)), images)

    def training_step(self, images):
        return self.error(images)

    def validation_step(self, images):
        self.log("validation_loss", self.error(images))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


lightning.seed_everything(0)
training, validation = (DataLoader(torch.rand(32 * batches, 3, 16, 16), 32) for batches in (150, 25))
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=1,
    val_check_interval=10 if PLANTED else 1.0,
    enable_checkpointing=False,
    logger=False,
)
with stopwatch():
    trainer.fit(Autoencoder(), training, validation)
