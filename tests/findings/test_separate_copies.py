import pytest

from synthetic import (
    logged,
    savings,
)


def ranks(**facts):
    return logged(ranks=4, **{"trains": True, "wrapper": "none", "variables": {"WORLD_SIZE": "4"}} | facts)


def test_all_but_one_repeat_the_work():
    assert savings(ranks()) == {"separate_copies": 0.75}


def test_plain_tasks_may_be_an_ensemble_and_are_not_charged():
    assert savings(ranks(variables={})) == {"separate_copies": None}


@pytest.mark.parametrize(
    "facts", [{"wrapper": "DDP", "backend": "nccl"}, {"backend": "horovod"}, {"trains": False}, {"wrapper": ""}]
)
def test_ranks_that_talk_or_serve_or_were_not_asked_are_left_alone(facts):
    assert savings(ranks(**facts)) == {}


def test_other_arguments_make_a_sweep():
    found = ranks()
    found.logs[1].command = 7
    assert savings(found) == {}
