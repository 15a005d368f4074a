"""Lightning trains a tagger. Planted: each step logs the AUROC of the whole epoch so far, which sorts all its scores."""

import lightning
import torch
from planting import PLANTED, stopwatch
from torch import nn
from torch.utils.data import DataLoader
from torchmetrics.classification import BinaryAUROC


class Tagger(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(128, 768), nn.ReLU(), nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 6))
        self.auroc = BinaryAUROC(validate_args=False)

    def show_progress(self):
        self.log("auroc", self.auroc.compute(), prog_bar=True)

    def training_step(self, features):
        scores, tags = self.layers(features), features[:, :6] > 0
        self.auroc.update(scores.detach().sigmoid(), tags.long())
        if PLANTED:
            self.show_progress()
        return nn.functional.binary_cross_entropy_with_logits(scores, tags.float())

    def on_train_epoch_end(self):
        self.show_progress()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-4, fused=True)


lightning.seed_everything(0)
loader = DataLoader(torch.randn(256 * 120, 128), 256)
trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, enable_checkpointing=False, logger=False)
with stopwatch():
    trainer.fit(Tagger(), loader)
