"""Trains Noise2Void on noisy micrographs with CAREamics."""

import numpy as np
from careamics import CAREamist
from careamics.config import create_n2v_config
from scipy import ndimage

random = np.random.default_rng(0)
clean = ndimage.gaussian_filter(random.random((9, 512, 512), "float32"), (0, 4, 4))
noisy = random.poisson(100 * clean).astype("float32")

settings = create_n2v_config(
    experiment_name="micrographs", data_type="array", axes="SYX", patch_size=(64, 64), batch_size=32, num_epochs=2
)
denoiser = CAREamist(settings, work_dir="out")
denoiser.train(train_data=noisy[:8], val_data=noisy[8:])
