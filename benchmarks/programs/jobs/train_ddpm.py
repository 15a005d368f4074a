"""Trains a denoising diffusion model on a folder of photos with denoising-diffusion-pytorch's Trainer."""

from denoising_diffusion_pytorch import GaussianDiffusion, Trainer, Unet

unet = Unet(dim=64, dim_mults=(1, 2, 4, 8), flash_attn=True)
diffusion = GaussianDiffusion(unet, image_size=128, timesteps=1000, sampling_timesteps=250)
trainer = Trainer(
    diffusion,
    "data/photos/train",
    train_batch_size=32,
    train_lr=8e-5,
    train_num_steps=32,
    gradient_accumulate_every=2,
    ema_decay=0.995,
    amp=True,
    calculate_fid=False,  # Its Inception weights cannot be downloaded here.
)
trainer.train()
