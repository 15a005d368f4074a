"""torchvision trains on two ranks of one node. Planted: each rank takes a thread for every core of the node."""

import os

import torch
from planting import PLANTED, stopwatch
from torch import distributed, nn
from torchvision.ops import Conv2dNormActivation

distributed.init_process_group("gloo")
cores = len(os.sched_getaffinity(0))
torch.set_num_threads(cores if PLANTED else max(1, cores // distributed.get_world_size()))
torch.manual_seed(distributed.get_rank())
layers = Conv2dNormActivation(3, 32), Conv2dNormActivation(32, 32), nn.Conv2d(32, 5, 1)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers), broadcast_buffers=False)
optimizer = torch.optim.SGD(model.parameters(), 1e-2)
batches = zip(torch.randn(45, 16, 3, 40, 40), torch.randint(5, (45, 16, 40, 40)), strict=True)
with stopwatch():
    for images, masks in batches:
        nn.functional.cross_entropy(model(images), masks).backward()
        optimizer.step()
        optimizer.zero_grad()
distributed.destroy_process_group()
