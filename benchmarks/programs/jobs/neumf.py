"""Trains Cornac's neural collaborative filtering on ratings, and scores its rankings."""

import cornac
import pandas as pd
from cornac.eval_methods import RatioSplit
from cornac.metrics import NDCG, Recall

ratings = list(pd.read_csv("data/ratings.csv").itertuples(index=False, name=None))
split = RatioSplit(ratings, test_size=0.2, seed=0)
model = cornac.models.NeuMF(backend="pytorch", num_epochs=5, seed=0)
cornac.Experiment(split, models=[model], metrics=[NDCG(k=10), Recall(k=10)]).run()
