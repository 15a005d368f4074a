"""Trains an x-vector speaker classifier on filter banks of short clips, with SpeechBrain's Brain class."""

from pathlib import Path

import speechbrain as sb
import torch
from speechbrain.dataio.dataio import read_audio
from speechbrain.dataio.dataset import DynamicItemDataset
from speechbrain.lobes.features import Fbank
from speechbrain.lobes.models.Xvector import Classifier, Xvector
from speechbrain.nnet.losses import nll_loss
from speechbrain.processing.features import InputNormalization


class SpeakerBrain(sb.Brain):
    def compute_forward(self, batch, stage):
        signals, lengths = batch.to(self.device).signal
        features = self.modules.normalize(self.modules.fbank(signals), lengths)
        return self.modules.classifier(self.modules.embed(features, lengths))

    def compute_objectives(self, predictions, batch, stage):
        return nll_loss(predictions, batch.speaker.data, batch.signal.lengths)

    def on_stage_end(self, stage, stage_loss, epoch=None):
        print(f"epoch {epoch}: loss {stage_loss:.4f}")


torch.manual_seed(0)
clips = sorted(Path("data/speech").glob("*.flac"))
rows = {
    f"{label}-{start}": {"wav": {"file": str(clip), "start": start, "stop": start + 48000}, "label": label}
    for label, clip in enumerate(clips)
    for start in range(0, 20000, 2500)
}
dataset = DynamicItemDataset(rows)
dataset.add_dynamic_item(read_audio, takes="wav", provides="signal")
dataset.add_dynamic_item(lambda label: torch.tensor([label]), takes="label", provides="speaker")
dataset.set_output_keys(["id", "signal", "speaker"])

modules = {
    "fbank": Fbank(),
    "normalize": InputNormalization(norm_type="sentence", std_norm=False),
    "embed": Xvector(in_channels=40),
    "classifier": Classifier(input_shape=[None, None, 512], out_neurons=len(clips)),
}
brain = SpeakerBrain(modules, lambda weights: torch.optim.Adam(weights, lr=1e-3), run_opts={"device": "cpu"})
brain.fit(range(2), dataset, train_loader_kwargs={"batch_size": 16, "shuffle": True})
