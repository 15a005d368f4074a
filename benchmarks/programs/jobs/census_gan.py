"""Fits CTGAN to a census-like table, and draws synthetic rows from it."""

import numpy as np
import pandas as pd
from ctgan import CTGAN

random = np.random.default_rng(0)
rows = 4000
levels = {"work": 9, "school": 16, "marriage": 7, "job": 15, "family": 6, "race": 5, "sex": 2, "land": 42, "rich": 2}
table = pd.DataFrame(
    {
        "age": random.gamma(8, 5, rows).round(),
        "weight": random.lognormal(12, 0.5, rows).round(),
        "gain": (random.exponential(9000, rows) * (random.random(rows) < 0.1)).round(),
        "hours": random.normal(random.choice([20, 40, 55], rows, p=[0.2, 0.6, 0.2]), 4).round(),
    }
)
for name, count in levels.items():
    shares = 1 / np.arange(1, count + 1)
    table[name] = random.choice([f"{name}-{level}" for level in range(count)], rows, p=shares / shares.sum())

model = CTGAN(epochs=10)
model.set_random_state(0)
model.fit(table, list(levels))
synthetic = model.sample(1000)
synthetic.to_csv("synthetic.csv", index=False)
print(synthetic.describe().round(1), model.loss_values.tail(1))
