"""Fits PyOD's autoencoder detector, and scores unseen rows."""

from pyod.models.auto_encoder import AutoEncoder
from pyod.utils.data import evaluate_print, generate_data

train, test, _, labels = generate_data(n_train=30000, n_test=2000, n_features=300, random_state=0)
detector = AutoEncoder()
detector.fit(train)
print("loss", detector.history_["loss"][-1])
evaluate_print("autoencoder", labels, detector.decision_function(test))
