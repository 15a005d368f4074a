"""Fits a two-parameter item response model to the answers of an exam with py-irt, as its train command does."""

from pathlib import Path

import pyro
from py_irt.config import IrtConfig
from py_irt.training import IrtModelTrainer

pyro.set_rng_seed(0)
trainer = IrtModelTrainer(config=IrtConfig(model_type="2pl"), data_path=Path("data/exam.jsonlines"))
trainer.train()
trainer.save(Path("out/parameters.json"))
