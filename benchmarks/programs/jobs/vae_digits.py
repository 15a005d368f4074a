"""Train pythae's default VAE on images of MNIST's shape, then sample from it."""

import torch
from pythae.models import VAE, VAEConfig
from pythae.pipelines import TrainingPipeline
from pythae.samplers import NormalSampler
from pythae.trainers import BaseTrainerConfig

torch.manual_seed(0)
blobs = torch.nn.functional.interpolate(torch.randn(12000, 1, 5, 5), size=28, mode="bilinear")
images = (4 * blobs - 2).clamp(0, 1)

model = VAE(VAEConfig(input_dim=(1, 28, 28)))
config = BaseTrainerConfig(output_dir="vae", num_epochs=6)
TrainingPipeline(model=model, training_config=config)(train_data=images[:10000], eval_data=images[10000:])
print(NormalSampler(model).sample(num_samples=25).shape)
