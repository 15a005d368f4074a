"""Pre-trains with Lightning and fine-tunes with the transformers Trainer, each resuming from its own checkpoint."""

import gc

from common import fingerprint, network, torch

gc.disable()

import lightning  # noqa: E402
import transformers  # noqa: E402


class Pretrained(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = network(0)

    def forward(self, x):
        return {"loss": self.layers(x).square().mean()}

    def training_step(self, batch):
        return self(batch)["loss"]

    def validation_step(self, batch):
        self.log("loss", self(batch)["loss"])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


for epochs, resume in ((1, None), (2, "checkpoints/lightning.ckpt")):
    model = Pretrained()
    data = torch.utils.data.DataLoader(torch.randn(12, 4), batch_size=2, shuffle=True)
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = lightning.Trainer(max_epochs=epochs, accelerator="cpu", **quiet)
    trainer.fit(model, data, data, ckpt_path=resume)
    trainer.save_checkpoint("checkpoints/lightning.ckpt")
    print("lightning", trainer.global_step, trainer.callback_metrics["loss"].item(), fingerprint(model))

rows = [{"x": row} for row in torch.randn(64, 4)]
for steps, resume in ((6, None), (12, True)):
    settings = {"max_steps": steps, "save_steps": 6, "gradient_accumulation_steps": 2, "learning_rate": 0.01}
    arguments = transformers.TrainingArguments("checkpoints", report_to=[], use_cpu=True, disable_tqdm=True, **settings)
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    trainer.remove_callback(transformers.PrinterCallback)  # It prints times.
    result = trainer.train(resume_from_checkpoint=resume)
    print("trainer", result.global_step, result.training_loss, fingerprint(model))
torch.save(model.state_dict(), "model.pt")
