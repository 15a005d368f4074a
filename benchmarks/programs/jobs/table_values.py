"""Predicts a column of a table with PyTorch Tabular's category embedding model, as its README does."""

import numpy as np
import pandas as pd
from pytorch_tabular import TabularModel
from pytorch_tabular.config import DataConfig, OptimizerConfig, TrainerConfig
from pytorch_tabular.models import CategoryEmbeddingModelConfig

random, rows = np.random.default_rng(0), 200_000
numbers = {f"number{n}": random.normal(size=rows) for n in range(20)}
kinds = {f"kind{n}": random.choice(list("abcdefghij"), rows) for n in range(6)}
table = pd.DataFrame(numbers | kinds)
table["label"] = table.number0 * table.number1 + (table.kind0 == "a")

model = TabularModel(
    data_config=DataConfig(target=["label"], continuous_cols=list(numbers), categorical_cols=list(kinds)),
    model_config=CategoryEmbeddingModelConfig(task="regression", layers="1024-512-512", activation="LeakyReLU"),
    optimizer_config=OptimizerConfig(),
    trainer_config=TrainerConfig(batch_size=1024, max_epochs=7, early_stopping=None),
)
model.fit(train=table[:160_000], validation=table[160_000:])
