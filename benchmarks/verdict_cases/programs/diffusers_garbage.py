"""diffusers trains a small UNet. Planted: memory is "freed" every few steps, as a forum advised against running out."""

import gc

import torch
from diffusers import DDPMScheduler, UNet2DModel
from planting import PLANTED, stopwatch


def free_memory():
    gc.collect()
    torch.cuda.empty_cache()


torch.manual_seed(0)
model = UNet2DModel(
    sample_size=16,
    block_out_channels=(32,),
    down_block_types=("DownBlock2D",),
    up_block_types=("UpBlock2D",),
    layers_per_block=1,
    add_attention=False,
    norm_num_groups=8,
)
scheduler = DDPMScheduler()
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
with stopwatch():
    for step, images in enumerate(torch.randn(120, 8, 3, 16, 16), 1):
        noise, times = torch.randn_like(images), torch.randint(1000, (len(images),))
        guess = model(scheduler.add_noise(images, noise, times), times).sample
        torch.nn.functional.mse_loss(guess, noise).backward()
        optimizer.step()
        optimizer.zero_grad()
        if PLANTED and step % 8 == 0:
            free_memory()
