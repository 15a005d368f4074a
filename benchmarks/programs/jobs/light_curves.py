"""Classifies series of the LSST set's shape with tsai's InceptionTime on the GPU, as its README does."""

import numpy as np
from tsai.basics import TSClassification, TSClassifier, TSStandardize, accuracy, set_seed

set_seed(0)
generator = np.random.default_rng(0)
kinds = generator.integers(0, 14, 4925)
curves = (generator.normal(size=(14, 6, 36))[kinds] + 3 * generator.normal(size=(4925, 6, 36))).astype("float32")
halves = list(range(2459)), list(range(2459, 4925))

learner = TSClassifier(
    curves,
    kinds.astype(str),
    splits=halves,
    path="out",
    arch="InceptionTimePlus",
    tfms=[None, TSClassification()],
    batch_tfms=TSStandardize(by_sample=True),
    metrics=accuracy,
)
learner.fit_one_cycle(55, 1e-2)
learner.export("classifier.pkl")
