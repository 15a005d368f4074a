"""Trains the N-BEATS of Darts on hourly electricity loads, and forecasts the next day."""

import numpy as np
import pandas as pd
from darts import TimeSeries
from darts.dataprocessing.transformers import Scaler
from darts.models import NBEATSModel

random = np.random.default_rng(0)
hours = np.arange(24 * 60)
times = pd.date_range("2024-01-01", periods=len(hours), freq="h")
loads = []
for _ in range(4):
    day = np.sin(2 * np.pi * hours / 24 + random.random())
    week = np.sin(2 * np.pi * hours / 168)
    values = 100 + 30 * day + 10 * week + random.normal(0, 4, len(hours))
    loads.append(TimeSeries.from_times_and_values(times, values))
scaler = Scaler()
loads = scaler.fit_transform(loads)

model = NBEATSModel(input_chunk_length=168, output_chunk_length=24, n_epochs=2, random_state=0)
model.fit(loads)
forecasts = scaler.inverse_transform(model.predict(24, series=loads))
print(len(forecasts), "forecasts of", len(forecasts[0]), "hours")
