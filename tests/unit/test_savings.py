"""The ledger of hours saved: what counts as a fix, and what does not."""

import csv
import io
import os
import time

import pytest

from ledgers import Runs, survey
from profagent._archive import retention
from profagent._config import Retention
from profagent._fleet.savings import PastCost, Timing, saving
from profagent._ship import notice
from profagent._spool.assignment import JobRecord
from support import profagent


@pytest.fixture
def runs(tmp_path):
    return Runs(tmp_path / "archive")


def test_each_later_run_saves_what_the_cost_took(runs, tmp_path):
    saved = [runs.add(waits=0.4), *(runs.add() for _ in range(6))]
    assert saved == pytest.approx([0] + [0.4] * 6, abs=0.02)
    found = survey(runs.archive)
    (fix,) = found["fixes"]
    assert found["total"]["saved_gpu_hours"] == found["groups"][0]["saved_gpu_hours"] == pytest.approx(sum(saved))
    assert (fix["runs"], fix["before_report"], fix["report"]) == (6, str(runs.made[0].report), str(runs.made[6].report))
    said = " ".join(profagent("report", "7").stdout.split())
    assert "The fix worked" in said and "(job 1)" in said and "The fix worked" in runs.made[6].report.read_text()
    assert "Fixes to 1 job saved 2.4 GPU-hours" in profagent("fleet", "--metrics", tmp_path / "prom").stdout
    (line,) = [each for each in (tmp_path / "prom").read_text().splitlines() if "saved_gpu_seconds{" in each]
    assert float(line.split()[-1]) == pytest.approx(3600 * sum(saved))
    assert next(csv.DictReader(io.StringIO(profagent("fleet", "--csv", "fixes").stdout)))["before_job"] == "1"


@pytest.mark.parametrize(
    "change",
    [{"parameters": 5}, {"trained_parameters": 5}, {"device": "B200"}, {"values": 25}, {"samples": 8}, {"name": "x"}],
    ids=str,
)
def test_another_model_another_gpu_or_less_work_is_no_saving(runs, change):
    runs.add(waits=0.4)
    assert runs.add(**change) == 0


def test_a_job_keeps_its_history_when_its_name_is_numbered_and_its_batch_grows(runs):
    runs.add(waits=0.4, name="exp-9")
    assert runs.add(computes=1.2, samples=64, name="exp-10") == pytest.approx(0.8, abs=0.04)


def test_both_the_cost_must_go_and_the_time_must_fall(runs):
    runs.add(waits=0.4)
    assert runs.add(computes=1.0) == 0
    assert runs.add(waits=0.4, computes=0.3) == 0


def test_no_more_is_saved_than_the_cost_was_and_a_longer_start_is_paid_for(runs):
    runs.add(waits=0.4)
    assert runs.add(computes=0.1) == pytest.approx(0.4, abs=0.02)
    assert runs.add(computes=0.1, start_up=725) == pytest.approx(0.2, abs=0.02)


def test_one_bad_day_is_no_baseline_and_a_cost_that_returns_ends_the_saving(runs):
    assert [runs.add(), runs.add(waits=0.4), runs.add()] == [0, 0, 0]
    assert [bool(runs.add(waits=waits, name="other")) for waits in (0.4, 0, 0.4, 0)] == [False, True, False, True]


def test_an_array_s_tasks_save_nothing_against_each_other(runs):
    assert [
        runs.add(waits, job=f"{array}_{task}") for array in (50, 51) for task, waits in enumerate((0.4, 0, 0.4))
    ] == [0] * 6


def test_a_damaged_history_costs_no_report_and_retention_forgets_it(runs):
    runs.add(waits=0.4)
    (history,) = runs.made[0].recurring.iterdir()
    history.write_text("[{")
    assert runs.add() == 0 and runs.made[1].report.exists()
    home = history.parents[2]
    retention.prune(home, Retention(report_days=100), False)
    assert history.exists()
    os.utime(history, (0, 0))
    retention.prune(home, Retention(report_days=100), False)
    assert not history.exists()


def test_the_notify_command_learns_that_a_cause_has_recurred(runs, tmp_path):
    record = JobRecord("lab", "7", 0, "n", "n", "t", time.time(), "ada", 0, 0)
    for job, name in (("9_0", "a"), ("9_1", "a"), ("10", "a"), ("11", "b")):
        runs.add(waits=0.4, job=job, name=name)
        notice.send(
            ["sh", "-c", f'echo "$PROFAGENT_RECURRED" >>{tmp_path}/told'], runs.news, record, job, runs.made[-1]
        )
    assert (tmp_path / "told").read_text().split("\n") == ["", "9_0", "9_0", "", ""]


@pytest.mark.parametrize(
    ("rule", "settings", "is_saved"),
    [
        ("small_batch", "128", False),
        ("small_batch", "512", True),
        ("page_faults", "128", False),
        ("host_code", "128", True),
    ],
)
def test_advice_on_a_setting_was_not_followed_if_none_has_changed(rule, settings, is_saved):
    before, after = (Timing("1", "1.0", ms, 0, {}, 0, 1, each) for ms, each in ((34, "128"), (30, settings)))
    assert bool(saving([PastCost(rule, "batch", "title", 11, before)], after, [], 500, 0)) == is_saved
