import time

import msgspec
import pytest

from profagent._analysis import verdict
from profagent._health.ending import of
from profagent._records.archived import Death, NodeEnding, RankStacks, Stacks
from profagent._spool import slurm_notices
from synthetic import run_evidence

STACK = [("/env/site-packages/torch/nn/functional.py", 5, "linear"), ("/home/ada/train.py", 88, "fit")]


def death(rank, at, **fields):
    return Death(at, "0", rank, **{"steps": 200, "is_rank": True, "stack": STACK} | fields)


def ended(tmp_path, **fields):
    found = run_evidence(tmp_path, ranks=4)
    found.runs[0].manifests[0].ending = NodeEnding(**fields)
    found.ending = of(found.runs)
    return found


PEER = death(0, 99, type="RuntimeError", exit_code=1, second_hand=True)
TERMINATED = death(1, 99.5, exit_code=-15)
RAISED = death(2, 100, type="KeyError", exit_code=1)
KILLED = death(3, 100, gone_at=100.5, fails_job=True)
TIMED_OUT = death(0, 100, type="RuntimeError", exit_code=1, second_hand=True, timed_out=True)
EARLIER_CHECK = death(0, 5, type="ImportError", exit_code=1, is_rank=False, steps=0)


@pytest.mark.parametrize(
    ("account", "how", "rank"),
    [
        ({"exit_code": 1, "deaths": [EARLIER_CHECK, PEER, TERMINATED, RAISED]}, "exception", 2),
        ({"exit_code": 1, "deaths": [PEER, KILLED]}, "signal", 3),
        ({"exit_code": 1, "deaths": [TIMED_OUT, KILLED]}, "exception", 0),
        ({"exit_code": 1, "deaths": [TIMED_OUT, death(3, 40, gone_at=41, fails_job=True)]}, "signal", 3),
        ({"exit_code": 1, "deaths": [TIMED_OUT, RAISED]}, "exception", 2),
        ({"exit_code": 0, "deaths": [KILLED]}, "signal", 3),
        ({"exit_code": 137, "deaths": [KILLED, death(2, 99.7, gone_at=100.5)]}, "signal", None),
        ({"exit_code": 1, "oom_killed": True, "deaths": [PEER, KILLED]}, "out_of_memory", 3),
        ({"exit_code": 1, "oom_killed": True, "deaths": [RAISED]}, "exception", 2),
        (
            {"exit_code": -15, "stopped_by": "time limit", "stopped_at": 100, "deaths": [PEER, KILLED]},
            "time_limit",
            None,
        ),
        ({"exit_code": -15, "stopped_by": "time limit", "stopped_at": 900, "deaths": [RAISED]}, "exception", 2),
        ({"exit_code": -15, "planned_end": 90, "deaths": [KILLED]}, "time_limit", None),
        ({"exit_code": 0, "stopped_by": "pre-emption", "stopped_at": 100}, "cancelled", None),
        ({"exit_code": 0, "oom_killed": True}, "out_of_memory", None),
        ({"exit_code": 3, "deaths": [EARLIER_CHECK]}, "unknown", None),
    ],
)
def test_the_first_cause_is_blamed_and_leads_the_report(tmp_path, account, how, rank):
    found = ended(tmp_path, **account)
    judged = verdict.judge(found)
    assert (found.ending.how, found.ending.rank) == (how, rank)
    assert judged.headline.startswith("The job ") and judged.findings[0].rule == "ending"


def test_a_job_that_finished_or_that_an_older_release_archived_has_no_finding(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    finished, older = ended(tmp_path / "a", exit_code=0, deaths=[EARLIER_CHECK]), run_evidence(tmp_path / "b")
    assert (finished.ending.how, older.ending.how) == ("finished", "unknown")
    assert verdict.judge(finished).findings == verdict.judge(older).findings == []


def test_a_crash_that_the_job_recovered_from_is_still_told(tmp_path):
    found = ended(tmp_path, exit_code=0, deaths=[death(2, 100, type="KeyError", survived=True)])
    assert (found.ending.how, verdict.judge(found).headline) == (
        "finished",
        "Rank 2 died of KeyError, and the job went on.",
    )


def test_without_hooks_a_command_that_failed_before_the_training_began_does_not_fail_the_job(tmp_path):
    found = ended(tmp_path, exit_code=0, trained_from=50, ended_at=200)
    manifests = found.runs[0].manifests
    manifests.append(msgspec.structs.replace(manifests[0], ending=NodeEnding(exit_code=1, ended_at=40)))
    assert of(found.runs).how == "finished"


def test_a_time_limit_costs_the_work_since_any_rank_last_saved(tmp_path):
    found = ended(tmp_path, stopped_by="time limit", stopped_at=100)
    log = found.logs[1]
    log.saved_at, log.saved_step = log.last_step_at - 5, log.steps - 50
    judged = verdict.judge(found)
    assert judged.headline.startswith(
        "The job reached its time limit: 50 steps (5 s) of work since the last checkpoint"
    )
    assert judged.findings[0].lost_share == pytest.approx(5 / found.budget.total, abs=0.001)


@pytest.mark.parametrize(
    ("line", "age", "reason"),
    [
        ("JOB 12 ON n1 CANCELLED AT {} DUE TO TIME LIMIT", 5, "time limit"),
        ("STEP 12.0 ON n1 CANCELLED AT {} DUE TO PREEMPTION", 5, "pre-emption"),
        ("JOB 12 ON n1 CANCELLED AT {}", 5, "cancel"),
        ("STEP 12.0 ON n1 CANCELLED AT {}", 5, ""),  # As srun does when a task fails.
        ("JOB 123 ON n1 CANCELLED AT {}", 5, ""),
        ("JOB 12 ON n1 CANCELLED AT {} DUE TO JOB REQUEUE", 500, ""),
    ],
)
def test_only_slurm_s_line_about_this_attempt_counts(tmp_path, line, age, reason):
    when = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(time.time() - age))
    (tmp_path / "err").write_text(f"loss 0.1\nslurmstepd: error: *** {line.format(when)} ***\n")
    ending = NodeEnding()
    slurm_notices.read_output(tmp_path / "err", "12", time.time() - 60, ending)
    assert ending.stopped_by == reason


@pytest.mark.parametrize(("hung", "first"), [(range(4), "hang"), (range(3), "ending")], ids=["during", "before"])
def test_a_kill_during_a_hang_comes_second_and_one_before_it_first(tmp_path, hung, first):
    found = ended(tmp_path, exit_code=137, deaths=[KILLED])
    ranks = [RankStacks("0", rank, "n0", 200, 90, [STACK], "train.py:88") for rank in hung]
    found.stacks = [Stacks(taken=0, stalled=True, ranks=ranks)]
    judged = verdict.judge(found)
    assert judged.findings[0].rule == first and "SIGKILL" in judged.headline and "stopped making" in judged.headline


@pytest.mark.parametrize(
    ("error", "is_late"), [("unspecified launch failure", True), ("invalid device ordinal", False)]
)
def test_an_error_in_a_kernel_is_not_to_be_mended_where_it_surfaced(tmp_path, error, is_late):
    found = ended(tmp_path, exit_code=1, deaths=[RAISED])
    found.ending.exception = f"AcceleratorError: CUDA error: {error}"
    assert ("CUDA_LAUNCH_BLOCKING=1" in verdict.judge(found).findings[0].fix) == is_late
