"""Lightning trains a transformer on time series. Planted: detect_anomaly=True, left from the hunt for a NaN."""

import lightning
import torch
from planting import PLANTED, stopwatch
from torch import nn
from torch.utils.data import DataLoader


class Forecaster(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(96, 2, 256, dropout=0, batch_first=True)
        self.layers = nn.Sequential(nn.Linear(8, 96), nn.TransformerEncoder(layer, 3), nn.Linear(96, 8))

    def training_step(self, series):
        return nn.functional.mse_loss(self.layers(series[:, :-1])[:, -1], series[:, -1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-4, fused=True)


lightning.seed_everything(0)
loader = DataLoader(torch.randn(16 * 120, 25, 8), 16, shuffle=True)
trainer = lightning.Trainer(
    accelerator="cpu", max_epochs=1, detect_anomaly=PLANTED, enable_checkpointing=False, logger=False
)
with stopwatch():
    trainer.fit(Forecaster(), loader)
