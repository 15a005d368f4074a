"""Train GluonTS's DeepAR on hourly electricity-like series and forecast the next day of each."""

import lightning
import numpy as np
import pandas as pd
from gluonts.dataset.pandas import PandasDataset
from gluonts.dataset.split import split
from gluonts.torch import DeepAREstimator

lightning.seed_everything(0)
rng = np.random.default_rng(0)
hours = pd.period_range("2024-01-01", periods=24 * 90, freq="h")
t = np.arange(len(hours))
frames = {}
for meter in range(64):
    shape = 3 + np.sin(2 * np.pi * t / 24 + rng.uniform(0, 6)) + 0.4 * np.sin(2 * np.pi * t / 168)
    load = rng.uniform(5, 50) * (shape + rng.normal(0, 0.2, len(t)))
    frames[f"meter{meter}"] = pd.DataFrame({"load": load}, index=hours)

train, held_back = split(PandasDataset(frames, target="load"), offset=-24)
test = held_back.generate_instances(prediction_length=24)
estimator = DeepAREstimator(freq="h", prediction_length=24, trainer_kwargs={"max_epochs": 4})
predictor = estimator.train(train)
forecasts = list(predictor.predict(test.input))
errors = [
    np.abs(f.median - y["target"]).mean() / y["target"].mean() for f, y in zip(forecasts, test.label, strict=False)
]
print("relative error", np.mean(errors))
