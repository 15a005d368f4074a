"""Finds where the model that learns is also run, only for its results, on the same data in each step."""

from __future__ import annotations

import sys
from math import isclose

from . import OUR_CODE, sampler
from .frames import Frame

MOST_LOOKS = 8


def _callers() -> list[Frame]:
    """Outermost first."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(OUR_CODE):
        frame = frame.f_back
    return list(sampler.stack_of(frame) or ())[::-1]


class Evaluations:
    def __init__(self) -> None:
        self.looks = self.step = 0
        self.training: list[Frame] = []
        self.checksum: float | None = None
        self.trains_in_training_mode = False

    def wants(self, step: int) -> bool:
        return self.looks < MOST_LOOKS and step != self.step

    def trained(self) -> None:
        if self.looks < MOST_LOOKS:
            self.training = _callers()

    def called(self, step: int, checksum: float | None) -> Frame | None:
        """Gives the outermost frame that the training call does not pass through, which holds the metrics too."""
        before, self.checksum, self.step, self.looks = self.checksum, checksum, step, self.looks + 1
        if not before or not checksum or not isclose(before, checksum):  # Each rollout may begin with zeros.
            return None
        return next((own for own, other in zip(_callers(), self.training) if own != other), None)
