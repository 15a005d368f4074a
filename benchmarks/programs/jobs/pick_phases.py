"""SeisBench's tutorial: train PhaseNet on the GPU to pick the P and S arrivals in three-component seismograms."""

from pathlib import Path

import numpy as np
import seisbench.data as sbd
import seisbench.generate as sbg
import seisbench.models as sbm
import torch
from seisbench.util import worker_seeding
from torch.utils.data import DataLoader

random = np.random.default_rng(0)
folder = Path("data/quakes")
with sbd.WaveformDataWriter(folder / "metadata.csv", folder / "waveforms.hdf5") as writer:
    writer.data_format = {"dimension_order": "CW", "component_order": "ZNE", "sampling_rate": 100}
    for number in range(2560):
        p = int(random.integers(3000, 5000))
        arrivals = {"trace_p_arrival_sample": p, "trace_s_arrival_sample": p + int(random.integers(200, 1200))}
        trace = random.random((3, 9000), dtype="float32") - 0.5
        for start in arrivals.values():
            trace[:, start : start + 400] *= np.linspace(10, 1, 400)
        writer.add_trace(arrivals | {"split": "dev" if number >= 2048 else "train"}, trace)

model = sbm.PhaseNet(phases="PSN", norm="std", default_args={"blinding": (200, 200)}).cuda()
data = sbd.WaveformDataset(folder, sampling_rate=100)
phases = {"trace_p_arrival_sample": "P", "trace_s_arrival_sample": "S"}
augmentations = [
    sbg.WindowAroundSample(list(phases), samples_before=3000, windowlen=6000, selection="random", strategy="variable"),
    sbg.RandomWindow(windowlen=3001, strategy="pad"),
    sbg.ChangeDtype(np.float32),
    sbg.ProbabilisticLabeller(label_columns=phases, model_labels=model.labels, sigma=30, dim=0),
]


def loader(part, shuffle):
    generator = sbg.GenericGenerator(part)
    generator.add_augmentations(augmentations)
    return DataLoader(generator, batch_size=256, shuffle=shuffle, num_workers=4, worker_init_fn=worker_seeding)


def loss_of(batch):
    pred = model(model.annotate_batch_pre(batch["X"].to(model.device), {}))
    return -(batch["y"].to(model.device) * torch.log(pred + 1e-5)).mean(-1).sum(-1).mean()


train_loader, dev_loader = loader(data.train(), True), loader(data.dev(), False)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(6):
    model.train()
    for batch_id, batch in enumerate(train_loader):
        loss = loss_of(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if batch_id % 5 == 0:
            print(f"loss: {loss.item():>7f}")
    model.eval()
    with torch.no_grad():
        print("test loss:", sum(loss_of(batch).item() for batch in dev_loader) / len(dev_loader))
