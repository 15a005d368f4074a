"""A small training loop whose output depends on every step."""

import argparse
import ctypes
import os
import random
import signal
import sys
import time
from pathlib import Path

from quick_torch import torch

dist = torch.distributed

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--until", help="go on until this file exists")
parser.add_argument("--ddp", action="store_true")
parser.add_argument("--sleep", type=float, default=0)
parser.add_argument("--noise", action="store_true")
parser.add_argument("--operators", type=int, default=0)
parser.add_argument("--slow-from", type=int, default=10**9)
parser.add_argument("--stop-at", type=int, help="print 'waiting' in this step and wait there")
parser.add_argument("--hang-rank", type=int)
parser.add_argument("--hold-gil", action="store_true")
parser.add_argument("--count-signals", action="store_true")
parser.add_argument("--exit", type=int, default=0)
parser.add_argument("--api-key", help="not used; it must stay out of the archive")
args = parser.parse_args()

rank = int(os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or 0)
torch.manual_seed(0)
model = torch.nn.Linear(8, 8)
if args.ddp:
    if "RANK" not in os.environ:
        port = 20000 + int(os.environ["SLURM_JOB_ID"])
        os.environ.update(
            RANK=str(rank), WORLD_SIZE=os.environ["SLURM_NTASKS"], MASTER_ADDR="n1", MASTER_PORT=str(port)
        )
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
signals = []
if args.count_signals:
    signal.signal(signal.SIGUSR1, lambda *_: signals.append("USR1"))


class Batches(torch.utils.data.IterableDataset):
    def __iter__(self):
        for step in range(1, 10**9 if args.until else args.steps + 1):
            time.sleep(0.04 if step >= args.slow_from else 0)
            yield step, torch.randn(4, 8)


def wait_here():
    print("waiting", flush=True)
    (ctypes.PyDLL(None).sleep if args.hold_gil else time.sleep)(600)


for step, batch in torch.utils.data.DataLoader(Batches(), batch_size=None):
    if step == args.stop_at and args.hang_rank in (None, rank):
        wait_here()
    for _ in range(args.operators):
        batch = batch + 0
    loss = model(batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    time.sleep(args.sleep * (random.choice([0.5, 1, 1, 1, 2, 4]) if args.noise else 1))
    if args.until and step % 10 == 0:
        stop = torch.tensor(float(Path(args.until).exists()))
        if args.ddp:
            dist.all_reduce(stop)
        if stop:
            break
if rank == 0:
    print(f"loss {loss.item():.6f}" if not args.until else "done", *signals, flush=True)
if args.ddp:
    dist.destroy_process_group()
sys.exit(args.exit)
