import pytest
from pytest import approx

from profagent._probe.schema import Items
from profagent._records.archived import PrivateTexts
from sampled import FORWARD_PASS, MODEL, SCRIPT, library, own
from synthetic import first_finding, logged, savings


@pytest.mark.parametrize(("padding", "expected"), [(700, {"padding": approx(2 / 3, abs=0.01)}), (150, {})])
def test_the_saving_leaves_the_padding_that_grouped_batches_have(padding, expected):
    items = [Items(step, 8, 1000 - padding, padding, 1000) for step in range(5)]
    assert savings(logged(log={"items": items}, stacks={FORWARD_PASS: 10})) == expected


@pytest.mark.parametrize(("length", "trains", "shrinks"), [(128, False, True), (16, False, False), (128, True, False)])
def test_inference_on_cpus_can_do_with_fewer_long_rows(length, trains, shrinks):
    items = [Items(1, 32, 16 * size, 16 * size, 32 * size) for size in (length - 1, length + 1)]
    fix = first_finding(logged(log={"items": items}, stacks={FORWARD_PASS: 10}, trains=trains))["fix"]
    assert ("lower the batch size to 8" in fix) == shrinks and "like length" in fix


def test_under_the_trainer_the_collator_is_to_pad():
    stack = MODEL + library("transformers/trainer.py", "Trainer.train") + own("main:9")
    items = [Items(step, 8, 300, 700, 1000) for step in range(5)]
    assert "DataCollatorWithPadding" in first_finding(logged(log={"items": items}, stacks={stack: 10}))["fix"]


@pytest.mark.parametrize(
    ("text", "pads_late"), [("pad_sequence(rows)", True), ("tokenizer(rows, padding=True)", False)]
)
def test_a_collator_that_pads_already_is_not_asked_for(text, pads_late):
    stack = MODEL + library("transformers/trainer.py", "Trainer.train") + own("main:9")
    run = logged(log={"items": [Items(step, 8, 300, 700, 1000 + step) for step in range(5)]}, stacks={stack: 10})
    run.profile.mentions, run.private = [("padding", *own("collate:4"))], [PrivateTexts(lines={SCRIPT: {4: text}})].copy
    assert ("DataCollatorWithPadding" not in first_finding(run)["fix"]) == pads_late
