"""For torchrun: sharded data, accumulation without syncing, a collective of its own, and a checkpoint from rank 0."""

import contextlib
from pathlib import Path

from common import fingerprint, network, torch
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler

distributed.init_process_group("gloo")
rank = distributed.get_rank()
model = torch.nn.parallel.DistributedDataParallel(network(0))
optimizer = torch.optim.AdamW(model.parameters())
rows = torch.randn(48, 4)
loader = DataLoader(rows, batch_size=2, sampler=DistributedSampler(rows))
for epoch in range(2):
    loader.sampler.set_epoch(epoch)
    for number, batch in enumerate(loader):
        with contextlib.nullcontext() if number % 2 else model.no_sync():
            loss = model(batch).square().mean()
            loss.backward()
        if number % 2:
            optimizer.step()
            optimizer.zero_grad()
    total = loss.detach()
    distributed.all_reduce(total)
    if rank == 0:
        print(epoch, total.item(), flush=True)
        torch.save(model.state_dict(), f"epoch{epoch}.pt")
    distributed.barrier()
Path(f"rank{rank}.txt").write_text(fingerprint(model))
distributed.destroy_process_group()
