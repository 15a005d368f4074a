"""Train Torch-RecHub's DeepFM on a Criteo-shaped click log and report its test AUC."""

import numpy as np
import pandas as pd
import torch
from torch_rechub.basic.features import DenseFeature, SparseFeature
from torch_rechub.models.ranking import DeepFM
from torch_rechub.trainers import CTRTrainer
from torch_rechub.utils.data import DataGenerator

torch.manual_seed(0)
rng = np.random.default_rng(0)
rows = 42_000
sizes = np.geomspace(4, 20_000, 26).astype(int)
log = pd.DataFrame({f"I{i}": rng.beta(1, 4, rows) for i in range(13)})
logit = (log.to_numpy() - 0.2) @ rng.normal(0, 1, 13) - 1
for i, size in enumerate(sizes):
    log[f"C{i}"] = pd.factorize(rng.zipf(1.15, rows) % size)[0]
    logit += rng.normal(0, 0.3, size)[log[f"C{i}"]]
clicked = pd.Series((rng.random(rows) < 1 / (1 + np.exp(-logit))).astype(int))

dense = [DenseFeature(name) for name in log if name[0] == "I"]
sparse = [SparseFeature(name, vocab_size=log[name].nunique(), embed_dim=16) for name in log if name[0] == "C"]
train, val, test = DataGenerator(log, clicked).generate_dataloader(split_ratio=[0.7, 0.1], batch_size=256)
mlp = {"dims": [256, 128], "dropout": 0.2, "activation": "relu"}
trainer = CTRTrainer(DeepFM(deep_features=dense + sparse, fm_features=sparse, mlp_params=mlp), n_epoch=2)
trainer.fit(train, val)
print("test AUC", trainer.evaluate(trainer.model, test))
