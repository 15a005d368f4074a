"""diffusers trains a small UNet. Planted: sample pictures are drawn every 15 steps, as they were while debugging."""

import torch
from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel
from planting import PLANTED, stopwatch

PREVIEW_STEPS = 15 if PLANTED else 1500


def preview(step):
    model.eval()
    pipeline(batch_size=8, num_inference_steps=35).images[0].save(f"sample-{step}.png")
    model.train()


torch.manual_seed(0)
model = UNet2DModel(
    sample_size=16,
    block_out_channels=(32,),
    down_block_types=("DownBlock2D",),
    up_block_types=("UpBlock2D",),
    layers_per_block=1,
    add_attention=False,
    norm_num_groups=4,
)
pipeline = DDIMPipeline(model, DDIMScheduler())
pipeline.set_progress_bar_config(disable=True)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
with stopwatch():
    for step, images in enumerate(torch.rand(80, 8, 3, 16, 16), 1):
        noise, times = torch.randn_like(images), torch.randint(1000, (len(images),))
        guess = model(pipeline.scheduler.add_noise(images, noise, times), times).sample
        torch.nn.functional.mse_loss(guess, noise).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % PREVIEW_STEPS == 0:
            preview(step)
