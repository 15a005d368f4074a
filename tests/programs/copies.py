"""A search over settings, which copies, pickles and checkpoints its objects and hands them to pools and threads."""

import asyncio
import concurrent.futures
import copy
import multiprocessing
import os
import pickle
import queue
import sys
import threading
from pathlib import Path

import cloudpickle
import joblib
from common import fingerprint, network, step, torch
from torch.utils.data import DataLoader

COPIERS = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda thing: pickle.loads(pickle.dumps(thing)),
    "cloudpickle": lambda thing: pickle.loads(cloudpickle.dumps(thing)),
}


class Sign(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for weights in group["params"]:
                weights -= group["lr"] * weights.grad.sign()


class Clipped(torch.optim.Adam):
    def step(self, closure=None):
        torch.nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 0.1)
        return super().step(closure)


def train(model, optimizer, batches):
    for batch in batches:
        step(model, optimizer, batch)
    return fingerprint(model)


def trial(seed, kind=Sign):
    model = network(seed)
    return train(model, kind(model.parameters(), lr=0.01), torch.randn(6, 4, 4))


def score(model):
    with torch.no_grad():
        return [model.eval()(torch.full((4,), float(value))).item() for value in range(6)]


def copy_while_training():
    for kind in (torch.optim.AdamW, Sign, Clipped):
        model = network(1)
        things = model, kind(model.parameters(), lr=0.01), DataLoader(torch.randn(4, 4), batch_size=2, shuffle=True)
        for name, copier in COPIERS.items():
            train(*things)
            print(kind.__name__, name, train(*copier(things)), [sorted(vars(thing)) for thing in copier(things)])
            print(trial(2, copier(kind)), copier(kind).step.__name__)
    for name, copier in COPIERS.items():
        functions = os._exit, torch.optim.SGD.step, torch.Tensor.backward, DataLoader.__iter__, torch.nn.Module.__call__
        print(name, [copier(function) is function for function in functions])


def checkpoint_and_resume():
    def build():
        model = network(3)
        optimizer = torch.optim.Adam(model.parameters())
        return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2)

    def epochs(model, optimizer, schedule):
        for _ in range(2):
            train(model, optimizer, DataLoader(torch.randn(6, 4), batch_size=2, shuffle=True, num_workers=1))
            schedule.step()
        return fingerprint(model)

    first = build()
    epochs(*first)
    torch.save({"states": [part.state_dict() for part in first], "random": torch.get_rng_state()}, "state.pt")
    torch.save(first[:2], "whole.pt")
    uninterrupted, second, saved = epochs(*first), build(), torch.load("state.pt")
    for part, state in zip(second, saved["states"], strict=True):
        part.load_state_dict(state)
    torch.set_rng_state(saved["random"])
    print("resumed", uninterrupted, epochs(*second))


def pools():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print("fork", pool.map(trial, range(3)))
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print("spawn", list(pool.map(score, [network(4), network(5)])))

    class Local(Sign):
        """Only cloudpickle can send this one, and it sends the class's own code."""

        def step(self, closure=None):
            super().step()

    trial(6, Local)
    print("loky", joblib.Parallel(2)([joblib.delayed(trial)(6, Local)]))


def threads():
    batches, model = queue.Queue(2), network(7)
    rows = torch.randn(16, 4)
    loader = DataLoader(rows, batch_size=2, generator=torch.Generator())
    threading.Thread(target=lambda: [batches.put(batch) for batch in [*loader, None]]).start()
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        print("thread", pool.submit(train, model, Sign(model.parameters(), 0.01), iter(batches.get, None)).result())
        print("threads", list(pool.map(score, [model] * 3)))


async def serve_while_training():
    model = network(8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    async def learn():
        for _ in range(8):
            step(model, optimizer)
            await asyncio.sleep(0)
        return fingerprint(model)

    print("asyncio", await asyncio.gather(learn(), asyncio.to_thread(score, copy.deepcopy(model))))


if __name__ == "__main__":
    Sign(network(0).parameters(), 0.1).zero_grad()  # This imports much of torch. The children then need not.
    # Windows come early in a process, so each part gets a process of its own.
    for part in (copy_while_training, checkpoint_and_resume, threads, lambda: asyncio.run(serve_while_training())):
        child = multiprocessing.get_context("fork").Process(target=part)
        child.start()
        child.join()
        assert child.exitcode == 0
    print("first", trial(0), flush=True)  # The pools then start inside a window.
    pools()
    Path("best.txt").write_text(trial(9))
    sys.exit(3)
