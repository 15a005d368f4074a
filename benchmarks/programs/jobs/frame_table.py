"""Trains PyTorch Frame's FT-Transformer on a census-like table of numbers and categories."""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch_frame import stype
from torch_frame.data import DataLoader, Dataset
from torch_frame.nn import FTTransformer

torch.manual_seed(0)
rng = np.random.default_rng(0)
ROWS = 16000
table = pd.DataFrame({f"number{i}": rng.normal(size=ROWS) for i in range(6)})
score = table.number0 + table.number1 * table.number2 + rng.normal(scale=0.5, size=ROWS)
for i, levels in enumerate([9, 16, 7, 15, 6, 5, 2, 42]):
    codes = rng.integers(levels, size=ROWS)
    table[f"kind{i}"] = [f"level{code}" for code in codes]
    score += rng.normal(scale=0.5, size=levels)[codes]
table["label"] = (score > score.median()).astype(int)

kinds = {name: stype.numerical if name.startswith("number") else stype.categorical for name in table}
dataset = Dataset(table, col_to_stype=kinds, target_col="label").materialize()
train_loader = DataLoader(dataset[:0.8].tensor_frame, batch_size=128, shuffle=True)
test_loader = DataLoader(dataset[0.8:].tensor_frame, batch_size=128)

model = FTTransformer(
    channels=32,
    out_channels=2,
    num_layers=2,
    col_stats=dataset.col_stats,
    col_names_dict=dataset.tensor_frame.col_names_dict,
)
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(4):
    model.train()
    for batch in train_loader:
        loss = F.cross_entropy(model(batch), batch.y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        right = sum(int((model(batch).argmax(1) == batch.y).sum()) for batch in test_loader)
    print(epoch, "accuracy", right / (ROWS * 0.2))
