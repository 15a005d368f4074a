import pytest

from profagent._advice import knobs
from profagent._report.curves import window_in_words


@pytest.mark.parametrize(
    ("recorded", "words"),
    [
        (5, "steps 5 to 9 recorded"),
        (2, "steps 5 to 6 recorded"),
        (1, "step 5 recorded"),
        (0, "part of step 5 recorded"),
    ],
)
def test_a_window_that_closed_early_names_only_the_steps_that_it_has(recorded, words):
    assert window_in_words("steps5-9", recorded) == words


def test_settings_of_one_place_name_it_once():
    steps = "pass --workers 2", "set persistent_workers=True in the DataLoader", "set pin_memory=True in the DataLoader"
    assert knobs.sentence(*steps) == (
        "Pass --workers 2, and set persistent_workers=True, pin_memory=True in the DataLoader."
    )
