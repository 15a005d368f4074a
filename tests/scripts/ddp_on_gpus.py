"""DDP over NCCL, a task for each GPU. usage: ddp_on_gpus.py STEPS [SLOW_RANK]. Rank 0 prints its mean step."""

import os
import sys
import time

from quick_torch import torch

rank, steps = int(os.environ["SLURM_PROCID"]), int(sys.argv[1])
torch.cuda.set_device(int(os.environ["SLURM_LOCALID"]))
torch.distributed.init_process_group("nccl", "tcp://n1:29517", rank=rank, world_size=int(os.environ["SLURM_NTASKS"]))
half = {"device": "cuda", "dtype": torch.bfloat16}
layers = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, **half) for _ in range(4)))
model, batch = torch.nn.parallel.DistributedDataParallel(layers), torch.randn(1 << 19, 2048, **half)
optimizer = torch.optim.SGD(model.parameters(), 1e-4, fused=True)
for step in range(steps + 1):
    if sys.argv[2:] == [str(rank)]:
        time.sleep(0.1)
    loss = model(batch).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
    if step == 12:
        began = time.perf_counter()
if rank == 0:
    print((time.perf_counter() - began) / (steps - 12))
torch.distributed.destroy_process_group()
