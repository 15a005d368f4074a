"""Trains Cellpose from scratch on labelled pictures of round cells."""

import numpy as np
import torch
from cellpose import dynamics, models, train
from scipy import ndimage

torch.manual_seed(0)
random = np.random.default_rng(0)
rows, columns = np.mgrid[:256, :256]
pictures, outlines = [], []
for _ in range(32):
    cells = np.zeros((256, 256), "int32")
    for number, (row, column) in enumerate(random.uniform(15, 241, (25, 2)), 1):
        cells[np.hypot(rows - row, columns - column) < random.uniform(11, 18)] = number
    outlines.append(cells)
    pictures.append(ndimage.gaussian_filter(100.0 * (cells > 0), 2) + random.normal(20, 8, cells.shape))

flows = dynamics.labels_to_flows(outlines, device=torch.device("cpu"))  # The simulated GPU computes no values.
model = models.CellposeModel(gpu=True, pretrained_model=False)
_, losses, _ = train.train_seg(model.net, pictures, flows, channels=[0, 0], n_epochs=100, model_name="cells")
print(losses)
