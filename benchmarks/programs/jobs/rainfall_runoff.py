"""Trains NeuralHydrology's LSTM on one river basin, with the settings of its first tutorial."""

from pathlib import Path

import numpy as np
import pandas as pd
from neuralhydrology.training.train import start_training
from neuralhydrology.utils.config import Config
from scipy.signal import lfilter

random = np.random.default_rng(0)
days = pd.date_range("1979-01-01", "2008-12-31", name="date")
season = np.sin(2 * np.pi * days.dayofyear.values / 365)
rain = random.gamma(0.4, 6, len(days))
weather = {
    "rain": rain,
    "sun": 300 + 90 * season,
    "high": 14 + 12 * season,
    "low": 2 + 9 * season,
    "vapour": 9 + season,
}
inputs = {f"{name}_{source}": x + random.normal(size=len(days)) for name, x in weather.items() for source in "abc"}
flow = lfilter([0.06], [1, -0.9], rain * (1 - 0.5 * season))
Path("data/rivers/time_series").mkdir(parents=True)
pd.DataFrame({**inputs, "flow": flow}, days).to_xarray().to_netcdf("data/rivers/time_series/river.nc")
Path("basins.txt").write_text("river\n")

settings = {
    "experiment_name": "river",
    "run_dir": "out",
    "dataset": "generic",
    "data_dir": "data/rivers",
    "dynamic_inputs": list(inputs),
    "target_variables": ["flow"],
    "clip_targets_to_zero": ["flow"],
    "device": "cpu",
    "seed": 0,
    "model": "cudalstm",
    "head": "regression",
    "output_activation": "linear",
    "hidden_size": 20,
    "initial_forget_bias": 3,
    "output_dropout": 0.4,
    "seq_length": 365,
    "predict_last_n": 1,
    "optimizer": "Adam",
    "loss": "MSE",
    "learning_rate": {0: 1e-2, 30: 5e-3, 40: 1e-3},
    "clip_gradient_norm": 1,
    "batch_size": 256,
    "epochs": 6,
    "num_workers": 8,
    "validate_every": 3,
    "validate_n_random_basins": 1,
    "metrics": ["NSE"],
    "log_interval": 5,
    "log_tensorboard": True,
    "log_n_figures": 1,
    "save_weights_every": 1,
}
for period, first, last in ("train", 1999, 2008), ("validation", 1980, 1989), ("test", 1989, 1999):
    settings[f"{period}_basin_file"] = "basins.txt"
    settings[f"{period}_start_date"], settings[f"{period}_end_date"] = f"01/10/{first}", f"30/09/{last}"
start_training(Config(settings))
