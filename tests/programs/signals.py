"""Trials that are each sent a signal at a seeded moment. However it is timed, each way to handle it has one outcome.

usage: signals.py FIRST_SEED ROUNDS
"""

import functools
import multiprocessing
import os
import random
import signal
import sys
import threading
import time

from common import fingerprint, network, step, torch

STEPS = 12


class Preempted(Exception):
    pass


def preempt(why, *_):
    raise Preempted(why)


class Deadline:
    def __call__(self, *_):
        sys.exit(75)

    def on_signal(self, *_):
        raise TimeoutError("no time is left")


def chain(number, seen):
    """As libraries do that clean up and then let the signal take its course."""

    def handler(*arguments):
        os.write(1, b"cleaned up; ")
        if callable(previous):
            previous(*arguments)
        else:
            signal.signal(number, previous)
            os.kill(os.getpid(), number)

    previous = signal.getsignal(number)
    signal.signal(number, handler)


def flag(number, seen):
    signal.signal(number, lambda *_: seen.append(number))


def flag_then_chain(number, seen):
    flag(number, seen)
    chain(number, seen)


def shield_and_restore(number, seen):
    signal.signal(number, signal.signal(number, signal.SIG_IGN))


HANDLERS = {
    "none": lambda number, seen: None,
    "raises": lambda number, seen: signal.signal(number, lambda *_: preempt("a function")),
    "partial": lambda number, seen: signal.signal(number, functools.partial(preempt, "a partial")),
    "object": lambda number, seen: signal.signal(number, Deadline()),
    "method": lambda number, seen: signal.signal(number, Deadline().on_signal),
    "flag": flag,
    "chain": chain,
    "flag then chain": flag_then_chain,
    "restored": shield_and_restore,
}


def trial(seed, handler, number, send_signal):
    os.environ["RANK"] = str(seed)  # Of forked children that are no ranks, only a few would record windows.
    dice, seen = random.Random(seed), []
    send_at = dice.choice([2, 3, 4, 5, 6, 8, 9])
    install_at = dice.randint(1, send_at)
    model = network(seed)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    try:
        for count in range(1, STEPS + 1):
            if count == install_at:
                HANDLERS[handler](number, seen)
            if count == send_at:
                send_signal(dice.uniform(0, 0.1) ** 2)
            step(model, optimizer)
        give_up = time.monotonic() + 10
        while not seen and time.monotonic() < give_up:
            time.sleep(0.005)
    except (Preempted, TimeoutError, KeyboardInterrupt) as interruption:
        print(repr(interruption), end="; ", flush=True)
        sys.exit(99)
    print(f"{len(seen)} seen; {fingerprint(model)}", end="; ", flush=True)


def in_a_child(seed, handler, number):
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=trial, args=(seed, handler, number, theirs.send))
    child.start()
    theirs.close()
    time.sleep(ours.recv())
    os.kill(child.pid, number)
    child.join()
    return child.exitcode


# The first optimizer imports much of torch. The children then need not.
torch.optim.SGD(network(0).parameters(), lr=0.1).zero_grad()
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
first_seed, rounds = map(int, sys.argv[1:])
numbers = [signal.SIGTERM, signal.SIGTERM, signal.SIGINT, signal.SIGUSR1] * rounds
trials = [(handler, number) for number in numbers for handler in HANDLERS]
for seed, (handler, number) in enumerate(trials, first_seed):
    print(seed, handler, number.name, end=": ", flush=True)
    print("exit", in_a_child(seed, handler, number), flush=True)

# Last, the job itself is cancelled.
trial(0, "chain", signal.SIGTERM, lambda delay: threading.Timer(delay, os.kill, (os.getpid(), signal.SIGTERM)).start())
