"""Trains BPR on RecBole's bundled MovieLens 100K and scores the rankings, as its guide to the modules does."""

import os

import numpy as np
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender.bpr import BPR
from recbole.trainer import Trainer
from recbole.utils import init_logger, init_seed

# RecBole was written for NumPy 1, and for a torch that loads any checkpoint. It loads only the one that it wrote.
vars(np).update(float_=np.float64, complex_=np.complex128, unicode_=np.str_)
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"

config = Config(model="BPR", dataset="ml-100k", config_dict={"epochs": 60})
init_seed(config["seed"], config["reproducibility"])
init_logger(config)
training, validation, testing = data_preparation(config, create_dataset(config))
trainer = Trainer(config, BPR(config, training.dataset))
trainer.fit(training, validation)
print(trainer.evaluate(testing))
