"""The probe runs in the job's interpreter, whatever Python and torch that has."""

import os

import pytest

from support import TOOLS, ask, need

FIRST_WINDOW = [5, 6, 7, 8, 9]
# The environments that scripts/setup-sites.sh makes, then any other interpreters that have a torch.
PYTHONS = ["torch-1.12", "torch-2.1", *os.environ.get("PROFAGENT_TEST_PYTHONS", "").split()]


def interpreter(name):
    if not name.startswith("torch-"):
        return name
    need((TOOLS / name / ".done").exists(), f"{name} from conda-forge")
    return str(TOOLS / name / "bin/python")


@pytest.mark.parametrize("python", PYTHONS)
def test_other_pythons_and_torches(profiled, script, python):
    command = script(
        """
        with torch.no_grad():
            [model(torch.ones(4)) for _ in range(2)]
        train(103)
        sys.exit(3)
        """,
        compiler=True,
    )
    outcome = profiled([interpreter(python), command[1]])
    assert outcome.done.returncode == 3, outcome.done.stderr
    assert sorted(outcome.steps) == [FIRST_WINDOW, [101, 102, 103, 104]]
    assert ask("report", "last")["ranks"][0]["steps"] == 5


def test_a_job_that_compiles_after_its_optimizer_exists_is_captured(profiled, script):
    """In torch 2.0 to 2.2, torch.compile takes a wrapper off each built-in optimizer's `step`."""
    command = script(
        """
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        train(12, optimizer, torch.compile(model, backend="eager"))
        """,
        compiler=True,
    )
    outcome = profiled([interpreter("torch-2.1"), command[1]])
    assert outcome.done.returncode == 0, outcome.done.stderr
    assert (outcome.steps, outcome.status["ranks"][0]["steps"]) == ([FIRST_WINDOW], 12)
