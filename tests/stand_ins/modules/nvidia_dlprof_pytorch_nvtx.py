"""Notes the two calls that DLProf needs. A torch without CUDA has no working emit_nvtx, so that is replaced too."""

import os
from contextlib import contextmanager

import torch


def _note(text):
    with open(f"dlprof-calls.{os.environ.get('RANK', 0)}", "a") as file:
        file.write(text + "\n")


@contextmanager
def _emit_nvtx(record_shapes=False):
    _note("emit_nvtx")
    yield
    _note("end")


def init():
    _note("init")
    torch.autograd.profiler.emit_nvtx = _emit_nvtx
