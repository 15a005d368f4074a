"""What pairs of runs say, with seeded noise in place of a machine."""

import random
from types import SimpleNamespace

import pytest

from profagent._records.finding import PASTE
from profagent._report import html, trial_wording
from profagent._trial.candidates import together
from profagent._trial.experiment import Experiment, Outcome
from profagent._trial.judging import Trial, judge
from profagent._trial.runner import RunFailed, Variant


def run(step, loss=1.0, samples=8, start_up=2.0):
    work = {"samples": samples, "samples_in_a_step": samples, "steps": 1, "trains": True, "inputs": []}
    return SimpleNamespace(step_seconds=step, values=[repr(loss)], start_up=start_up, **work)


def outcome(seed, change, noise=0.05):
    chance = random.Random(seed)

    def noisy(variant, *_):
        if variant.name == "broken":
            raise RunFailed("it ran out of memory")
        return run((1 + change * bool(variant.command)) * chance.lognormvariate(0, noise))

    random.seed(seed)
    variants = [Variant("mine", command=["x"]), Variant("broken")]
    return Experiment(SimpleNamespace(run=noisy, command=[]), print).run(variants).trials


def test_the_same_command_is_seldom_called_different_and_a_tenth_is_found():
    assert sum(outcome(seed, 0)[0].verdict in ("faster", "slower") for seed in range(100)) <= 5
    assert sum(outcome(seed, -0.1)[0].verdict == "faster" for seed in range(100)) >= 80


def test_one_that_fails_stops_no_other():
    assert [(each.verdict, each.why) for each in outcome(0, -0.5)] == [
        ("faster", ""),
        ("failed", "it ran out of memory"),
    ]


@pytest.mark.parametrize("loss", [1.2, float("nan")])
def test_a_faster_change_with_another_loss_never_wins(loss):
    trial = judge("", "", [(run(1), run(0.5, loss))] * 3)
    assert (trial.verdict, trial.same_results, trial.wins) == ("faster", False, False)


def test_a_larger_batch_is_compared_for_the_same_work_and_a_longer_start_is_counted():
    trial = judge("", "", [(run(1), run(1, samples=16, start_up=32))] * 3)
    assert (trial.change, trial.same_results, trial.pays_after_steps) == (-0.5, None, 60)


def test_code_to_paste_is_shown_whole_on_a_line_of_its_own(capsys):
    code = "; ".join(["import torch"] * 20)
    both = together([Variant("a", f"To be quick, {PASTE}{code}", {"a": 1}), Variant("b", "Set b", {"b": 1})])
    found = Outcome(command=["job"], step_ms=1, steps=1, trials=[Trial(both.name, "faster", both.edit, -0.5)])
    trial_wording.show(found)
    assert code in capsys.readouterr().out.splitlines() and html.trial(found).count(f"<code>{code}</code>") == 2
