"""Trains PyPOTS's SAITS on ICU-shaped series with gaps, then fills in a test set."""

import numpy as np
import torch
from pypots.imputation import SAITS

torch.manual_seed(0)
rng = np.random.default_rng(0)
truth = (rng.normal(size=(900, 48, 5)).cumsum(1) @ rng.normal(size=(5, 37))).astype("float32")
truth /= truth.std()
seen = np.where(rng.random(truth.shape) < 0.7, np.nan, truth)

model = SAITS(
    n_steps=48, n_features=37, n_layers=2, d_model=256, n_heads=4, d_k=64, d_v=64, d_ffn=128, dropout=0.1, epochs=4
)
model.fit({"X": seen[:640]}, {"X": seen[640:770], "X_ori": truth[640:770]})
filled = model.impute({"X": seen[770:]})
print("MAE", np.abs(filled - truth[770:])[np.isnan(seen[770:])].mean())
