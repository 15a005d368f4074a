import math
from types import SimpleNamespace

import pytest

from profagent._analysis import verdict
from profagent._health import leak_lines
from profagent._measure.profile import Profile
from profagent._probe import memory_log
from profagent._probe.schema import WARM_UP, Loader, MemoryLog, MemoryPoint, Pause, WorkerRestarts
from profagent._records.archived import Samples
from profagent._records.outcome import Ending
from profagent._spool import samples
from sampled import library, own
from synthetic import run_evidence

GB, MB = 10**9, 10**6


def logged(tmp_path, host=lambda step: 0, device=lambda step: 0):
    """Rank 1 makes ten steps a second."""
    found = run_evidence(tmp_path)
    for log in found.logs:
        grows = log.rank == 1
        points = [MemoryPoint(n / 10, n, GB + grows * int(host(n)), grows * int(device(n))) for n in range(1, 900, 10)]
        log.memory, log.facts.device_bytes = MemoryLog(points, 12 * GB, log.last_step_at), 80 * GB
    return found


def growths(found):
    return [each for each in verdict.judge(found).findings if each.rule == "memory_growth"]


@pytest.mark.parametrize(
    ("held", "grows"),
    [
        (lambda n: n * 10 * MB, True),
        (lambda n: n // 60 * 600 * MB, True),
        (lambda n: n * 10 * MB + n % 70 * 50 * MB, True),
        (lambda n: min(n, 100) * 10 * MB, False),
        (lambda n: min(n, 700) * 10 * MB, False),
        (lambda n: 5 * GB * (1 - math.exp(-n / 200)), False),
        (lambda n: n % 300 * 10 * MB, False),
        (lambda n: (n > 500) * 5 * GB, False),
        (lambda n: n * 20_000, False),
    ],
    ids=["leak", "each epoch", "under a sawtooth", "warm-up", "full cache", "levels off", "sawtooth", "jump", "tiny"],
)
def test_only_steady_growth_counts(tmp_path, held, grows):
    assert [each.ranks for each in growths(logged(tmp_path, host=held))] == [[1]] * grows


@pytest.mark.parametrize(("stair", "grows"), [(1, False), (130, True)])
def test_memory_that_has_stood_still_for_longer_than_ever_before_has_stopped_growing(tmp_path, stair, grows):
    assert bool(growths(logged(tmp_path, host=lambda n: min(n, 790) // stair * stair * 10 * MB))) == grows


def test_a_running_job_is_told_the_rate_and_when_it_reaches_the_limit(tmp_path, monkeypatch):
    found = logged(tmp_path, host=lambda n: n * 10 * MB)
    monkeypatch.setattr(type(found), "still_running", True)
    judged = verdict.judge(found)
    assert judged.headline == "Host memory grows by 10 MB a step, and will reach the limit in about 2 min."
    assert "360 GB an hour" in judged.findings[0].message and "1,200 steps" in judged.findings[0].message


def test_device_memory_is_held_against_the_device_s_size(tmp_path):
    (finding,) = growths(logged(tmp_path, device=lambda n: n * 50 * MB))
    assert finding.title == "Device memory grew by 50 MB a step" and "(719 steps)" in finding.message


def test_growth_outside_the_ranks_is_put_down_to_workers(tmp_path):
    found = logged(tmp_path)
    log = found.logs[0]
    pace = (log.last_step_at - log.first_step_at) / 40
    held = [(log.first_step_at + n * pace, GB + n * 100 * MB) for n in range(40)]
    found.samples = [Samples(node=log.host, held=held)]
    (finding,) = growths(found)
    assert "loader workers" in finding.message and finding.hosts == [log.host]


@pytest.mark.parametrize("workers", [0, 8])
@pytest.mark.parametrize(("windows", "findings"), [([], 1), ([("steps5-9", 5, 5)], 0)])
def test_what_windows_may_add_to_a_node_s_memory_is_no_growth(tmp_path, windows, findings, workers):
    found = logged(tmp_path)
    log = found.logs[0]
    log.windows, pace = windows, (log.last_step_at - log.first_step_at) / 40
    log.facts.loader_workers, each = workers, 4 * MB * (1 + workers)
    held = [(log.first_step_at + n * pace, len(found.logs) * GB + n * each) for n in range(40)]
    found.samples = [Samples(node=log.host, held=held)]
    assert len(growths(found)) == findings


def test_a_node_that_holds_only_its_ranks_is_judged_by_their_own_logs(tmp_path):
    found = logged(tmp_path, host=lambda n: 4 * GB)
    log = found.logs[0]
    pace, ranks = (log.last_step_at - log.first_step_at) / 40, (4 + len(found.logs)) * GB
    held = [(log.first_step_at + n * pace, ranks - (39 - n) * 100 * MB) for n in range(40)]
    found.samples = [Samples(node=log.host, held=held)]
    assert not growths(found)


def test_a_week_s_log_is_bounded_and_leaves_out_a_window_s_memory(monkeypatch):
    now, log = SimpleNamespace(step=0), MemoryLog()
    monkeypatch.setattr(
        memory_log, "time", SimpleNamespace(time=lambda: now.step * 60, monotonic=lambda: now.step * 60)
    )
    monkeypatch.setattr(memory_log, "_held_on_host", lambda: GB + (now.step > 5000) * GB)
    monkeypatch.setattr(memory_log, "ROOM_SECONDS", 1e9)
    logger = memory_log.MemoryLogger(None, SimpleNamespace(memory=log, facts={}))
    for now.step in range(1, 10_000):
        logger.look(now.step, near_a_window=4995 < now.step < 5005, stalled=0.0)
    assert memory_log.MAX_POINTS / 2 <= len(log.points) <= memory_log.MAX_POINTS
    assert {point.host for point in log.points} == {GB} and log.points[-1].step > 9500


@pytest.mark.parametrize(("factor", "grows"), [(1, False), (5, True)])
def test_a_heap_that_settles_in_a_few_steps_is_no_growth(tmp_path, factor, grows):
    found = logged(tmp_path)
    held = enumerate((372, 403, 403, 424, 424, 435, 445, 466, 466), 11)
    found.logs[1].memory.points = [MemoryPoint(step / 10, step, factor * mb * MB, 0) for step, mb in held]
    assert bool(growths(found)) == grows
    log = found.logs[1]
    log.steps, log.first_step_at, log.last_step_at = 19, 0.1, 1.9
    found.logs, found.samples = [log], [Samples(node=log.host, held=[(p.time, p.host) for p in log.memory.points])]
    log.memory.points = []
    assert bool(growths(found)) == grows, "the node's own samples are judged alike"


@pytest.mark.parametrize("signal", [9, None])
@pytest.mark.parametrize(("kind", "leaks"), [("host", True), ("device", False)])
def test_a_job_that_leaked_until_it_was_killed_is_not_told_to_ask_for_more(tmp_path, signal, kind, leaks):
    found = logged(tmp_path, **{kind: lambda step: 10 * MB * step})
    found.ending = Ending("out_of_memory", "memory limit", 137, signal, memory="host", rank=1)
    first = verdict.judge(found).findings[0]
    assert first.rule == "ending" and ("--mem" not in first.fix) == ("put off the end" in first.fix) == leaks


@pytest.mark.parametrize("trains", [False, True])
def test_a_job_that_does_not_train_is_not_told_of_its_loss(tmp_path, trains):
    found = logged(tmp_path, host=lambda step: 10 * MB * step)
    for facts in (each.facts for each in found.logs + found.ranks):
        facts.trains = trains
    assert ("loss.item()" in growths(found)[0].fix) == trains


@pytest.mark.parametrize(("cause", "findings"), [(WARM_UP, 0), ("", 1)])
def test_what_a_node_gains_while_the_job_warms_up_is_no_growth(tmp_path, cause, findings):
    found = logged(tmp_path)
    log = found.logs[0]
    seconds = log.last_step_at - log.first_step_at
    log.log.pauses = [Pause(cause, 1, 0.9 * seconds)]
    held = [(log.first_step_at + n * seconds / 40, GB + min(n, 37) * 100 * MB) for n in range(40)]
    found.samples = [Samples(node=log.host, held=held)]
    assert len(growths(found)) == findings


@pytest.mark.parametrize(("passes", "fix"), [(1, "If the job collects results"), (0, "holds its whole graph")])
def test_a_job_that_does_not_train_keeps_no_graph_that_a_backward_pass_has_freed(tmp_path, passes, fix):
    found = logged(tmp_path, host=lambda n: n * 10 * MB)
    for log in found.logs:
        log.facts.trains, log.facts.records_gradients = False, True
        log.log.buckets = [each._replace(passes=passes * each.steps) for each in log.log.buckets]
    assert fix in growths(found)[0].fix


def test_workers_that_end_with_each_epoch_hold_no_growth(tmp_path):
    found = logged(tmp_path)
    log = found.logs[0]
    log.log.restarts, pace = WorkerRestarts(2, 1.0), (log.last_step_at - log.first_step_at) / 40
    found.samples = [
        Samples(node=log.host, held=[(log.first_step_at + n * pace, GB + n * 100 * MB) for n in range(40)])
    ]
    assert growths(found) == []


@pytest.mark.parametrize("persistent", [False, True])
def test_only_workers_that_outlast_their_epoch_lead_the_report_and_reach_a_limit(tmp_path, persistent):
    found = logged(tmp_path)
    log, found.ending = found.logs[0], Ending("finished", "", 0, None)
    pace = (log.last_step_at - log.first_step_at) / 40
    log.log.loaders = [Loader([], 2, False, persistent, 1, log.steps, finished=1)]
    log.log.pauses = [Pause("checkpoint", 2, 20 * pace)]
    held = [(log.first_step_at + n * pace, GB + n * 100 * MB) for n in range(40)]
    found.samples = [Samples(node=log.host, held=held)]
    assert ("reached the limit" in growths(found)[0].message) == persistent
    assert (verdict.judge(found).findings[0].rule == "memory_growth") == persistent


def test_a_worker_s_growth_is_not_blamed_on_a_file_that_no_worker_runs():
    seen = Profile([samples.as_record([((samples.WORKERS, 1, 1, own("__getitem__:14")), 8.0)])])
    seen.mentions = [("keeps", ("/home/ada/model.py", 39, "forward")), ("keeps", *own("load:60"))]
    assert [each.line for each in leak_lines.likeliest(seen, in_workers=True)] == [60]


def test_a_library_that_no_step_runs_is_no_suspect():
    seen = Profile([samples.as_record([(("steps", 1, 1, own("train:14")), 8.0)])])
    seen.mentions = [("keeps", *library("tables/lines.py", "insert")), ("keeps", ("/home/ada/meters.py", 5, "add"))]
    assert [each.file for each in leak_lines.likeliest(seen, in_workers=False)] == ["meters.py"]
