"""An ordinary DDP training script on CPUs. It knows nothing of profagent.

--plant gives it one fault to find, and --fixed applies the fix that the report asks for.
"""

import argparse
import os
import tempfile
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--plant", choices=["none", "slow-loader", "slow-rank", "long-checkpoint"], default="none")
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--batch", type=int, default=2048)
args = parser.parse_args()


class Batches(Dataset):
    def __init__(self, rows, seconds_to_read):
        self.inputs, self.seconds_to_read = torch.randn(rows, 256), seconds_to_read

    def __len__(self):
        return args.steps

    def __getitem__(self, index):
        time.sleep(self.seconds_to_read)  # Stands for a slow file system.
        return self.inputs, self.inputs.roll(index, 1)


def save_checkpoint(model):
    with tempfile.TemporaryFile() as file:
        torch.save(model.state_dict(), file)
        time.sleep(1.0)  # Likewise.


def main():
    if "SLURM_PROCID" in os.environ and "RANK" not in os.environ:
        os.environ.update(RANK=os.environ["SLURM_PROCID"], WORLD_SIZE=os.environ["SLURM_NTASKS"])
    dist.init_process_group("gloo")
    rank, last_rank = dist.get_rank(), dist.get_world_size() - 1
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = [layer for _ in range(4) for layer in (nn.Linear(256, 256), nn.GELU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.AdamW(model.parameters())

    rows = args.batch * (5 if args.plant == "slow-rank" and rank == last_rank and not args.fixed else 1)
    slow_loader = args.plant == "slow-loader"
    batches = Batches(rows, 0.15 if slow_loader else 0)
    loader = DataLoader(batches, batch_size=None, num_workers=4 if slow_loader and args.fixed else 0)
    save_every = args.steps if args.fixed else 6

    began = time.perf_counter()
    for step, (inputs, targets) in enumerate(loader, 1):
        loss = nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if args.plant == "long-checkpoint" and rank == 0 and step % save_every == 0:
            save_checkpoint(model)
    if rank == 0:
        print(f"{args.steps} steps in {time.perf_counter() - began:.2f} s, loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
