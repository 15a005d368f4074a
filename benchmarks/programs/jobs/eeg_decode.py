"""Trains braindecode's ShallowFBCSPNet on four-class motor-imagery trials, shaped like BCI Competition IV 2a."""

import numpy as np
import torch
from braindecode import EEGClassifier
from braindecode.models import ShallowFBCSPNet
from braindecode.util import set_random_seeds
from skorch.callbacks import LRScheduler
from skorch.dataset import Dataset
from skorch.helper import predefined_split

EPOCHS = 5
set_random_seeds(seed=0, cuda=False)
rng = np.random.default_rng(0)


def session(trials=288, channels=22, samples=1125):
    labels = rng.integers(0, 4, trials)
    signal = rng.standard_normal((trials, channels, samples), dtype=np.float32)
    rhythm = np.sin(2 * np.pi * 10 * np.arange(samples) / 250 + rng.uniform(0, 6.28, (trials, 1)))
    signal[np.arange(trials), 4 + 4 * labels] += rhythm
    return signal, labels


train, held_out = session(), session()
model = ShallowFBCSPNet(n_chans=22, n_outputs=4, n_times=1125, final_conv_length="auto")
classifier = EEGClassifier(
    model,
    criterion=torch.nn.CrossEntropyLoss,
    optimizer=torch.optim.AdamW,
    optimizer__lr=0.000625,
    optimizer__weight_decay=0,
    train_split=predefined_split(Dataset(*held_out)),
    batch_size=64,
    callbacks=["accuracy", ("schedule", LRScheduler("CosineAnnealingLR", T_max=EPOCHS - 1))],
    classes=[0, 1, 2, 3],
)
classifier.fit(*train, epochs=EPOCHS)
print("result", classifier.history[-1, "valid_loss"], classifier.history[-1, "valid_accuracy"])
