"""Feeds invented steps and stacks through the probe's own step log, and reports on them."""

import threading
from functools import partial

from profagent._measure.evidence import Evidence
from profagent._probe import sampler
from profagent._probe.step_samples import StepSamples
from profagent._probe.steplog import EndedStep, StepLog
from profagent._records.archived import Facts, PrivateTexts, RankLog
from profagent._spool import samples
from synthetic import report_on

SCRIPT = "/home/ada/train.py"
LIBRARY = "/env/lib/python3.11/site-packages/"
MODEL = (
    (LIBRARY + "torch/nn/modules/linear.py", 9, "forward"),
    (LIBRARY + "torch/nn/modules/module.py", 7, "_call_impl"),
)
BACKWARD = ((LIBRARY + "torch/autograd/__init__.py", 5, "backward"),)
SAVE = ((LIBRARY + "torch/serialization.py", 3, "save"),)


def own(*calls):
    """Frames of the user's script, outermost first, each as 'function:line'."""
    return tuple((SCRIPT, int(call.partition(":")[2]), call.partition(":")[0]) for call in reversed(calls))


def library(path, function):
    return ((LIBRARY + path, 1, function),)


FORWARD_PASS, BACKWARD_PASS = MODEL + own("<module>:50", "train:20"), BACKWARD + own("<module>:50", "train:21")


class SampledJob:
    def __init__(self, trains=True):
        self.steps, self.seconds, self.first_step_at = 0, 0.0, 0.0
        self.samples = StepSamples("p", threading.RLock(), lambda: self.steps + 1)
        self.facts, self.log, self.began = Facts(trains=trains), StepLog(self.samples), 0.0
        self.samples.now = lambda: self.seconds

    def spend(self, seconds, stack, state=sampler.NATIVE):
        self.seconds += seconds
        self.samples.add((stack, state), seconds, held_up=seconds)
        return self

    def train(self, steps, seconds=0.03, also=None):
        for _ in range(steps):
            if also:
                self.spend(*also)
            self.spend(seconds / 3, FORWARD_PASS).spend(2 * seconds / 3, BACKWARD_PASS)
            self.log.tail.append(EndedStep(self.seconds - self.began, ended=self.seconds))
            self.steps, self.began = self.steps + 1, self.seconds
            self.first_step_at = self.first_step_at or self.seconds
            if self.steps % 30 == 0:
                self.log.settled()
        return self

    def evidence(self, text_of_lines=""):
        times = {"started": 0, "first_step_at": self.first_step_at, "last_step_at": self.began, "updated": self.seconds}
        facts = self.facts
        log = RankLog(
            job_step="0", rank=0, host="n", steps=self.steps, stalled=0, log=self.log.settled(), facts=facts, **times
        )
        sums = [
            ((phase, first, state, stack), seconds)
            for phase, first, table in self.samples.tables()
            for (stack, state), seconds in table.items()
        ]
        texts = [PrivateTexts(lines={SCRIPT: dict.fromkeys(range(99), text_of_lines)})] if text_of_lines else []
        return Evidence("job", {}, logs=[log], stack_samples={0: partial(samples.as_record, sums)}, private=texts.copy)

    def report(self):
        return report_on(self.evidence())

    def findings(self):
        found = self.report()["findings"]
        return [
            (each["rule"], each["cause"], each["where"] and f"{each['where']['function']}:{each['where']['line']}")
            for each in found
        ]
