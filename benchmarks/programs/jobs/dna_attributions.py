"""Attributes a small network's output to the bases of DNA sequences with tangermeme's DeepLIFT/SHAP."""

import torch
from tangermeme.deep_lift_shap import deep_lift_shap
from tangermeme.utils import random_one_hot
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv1d(4, 16, 21, padding=10), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(16, 2)
)
sequences = random_one_hot((3500, 4, 2000), random_state=0).float()
attributions = deep_lift_shap(model, sequences, target=0, random_state=0)
torch.save(attributions, "attributions.pt")
