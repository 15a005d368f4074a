"""What holds for the tree of any job."""

import random

import pytest

from profagent._analysis import files
from profagent._breakdown import tree
from profagent._breakdown.parts import Use
from profagent._probe import frames, sampler
from profagent._probe.schema import CpuUse, Pause
from sampled import SampledJob, own
from support import public
from synthetic import LOADER, GpuTrace, logged, report_on


def random_trace(chance):
    plan = [(chance.choice(("launch", "loader", "host")), 10 ** chance.uniform(1, 4.5)) for _ in range(8)]
    names = [
        chance.choice(("gemm", "ampere_sgemm_nn", "nchwToNhwcKernel", "elementwise_kernel", "ncclKernel_AllReduce"))
        for _ in plan
    ]
    blocks = [chance.random() < 0.3 for _ in plan]

    def step(trace):
        trace.launch(100)
        for (kind, usual), name, is_blocking in zip(plan, names, blocks, strict=True):
            length = round(usual * chance.uniform(0.5, 2))
            if kind == "launch":
                trace.launch(length, name, blocks=is_blocking)
            else:
                trace.work(length, LOADER if kind == "loader" else "prepare", "user_annotation")

    return GpuTrace().steps(step, chance.randint(1, 8))


def random_run(chance):
    usual = 10 ** chance.uniform(-3, 0)
    walls = [usual * chance.choice((1, 1, 1, 1.2, 3, 40)) for _ in range(chance.randint(2, 200))]
    run = logged(random_trace(chance) if chance.random() < 0.6 else None, ranks=chance.randint(1, 4), walls=walls)
    for log in run.logs:
        log.log.cpu = CpuUse(len(walls), sum(walls), *(chance.uniform(0, sum(walls)) for _ in range(4)))
        log.log.pauses += [Pause("", 3, chance.uniform(0, 30))] * chance.randint(0, 1)
        log.stalled = chance.uniform(0, 2)
    return run


def check(report):
    def adds_up(part):
        assert part["seconds"] >= 0
        if part["parts"]:
            assert sum(each["seconds"] for each in part["parts"]) == pytest.approx(part["seconds"], rel=1e-6, abs=1e-9)
        for each in part["parts"]:
            adds_up(each)

    adds_up(report["time"])
    for share in ("lost_share", "step_share"):
        assert sum(each[share] or 0 for each in report["findings"]) <= 1 + 1e-9
    assert not [note for note in report["notes"] if "failed" in note]


@pytest.mark.parametrize("seed", range(60))
def test_every_second_of_a_random_job_is_in_one_part_and_no_finding_claims_it_twice(seed):
    chance = random.Random(seed)
    check(random_trace(chance).report())
    check(report_on(random_run(chance)))


@pytest.mark.parametrize("name", ["dlrm-8-ranks", "batch-512-cold", "resnet50-no-workers", "cpu-only"])
def test_so_is_every_second_of_a_real_recording(name):
    check(report_on(files.from_path(public(name))))


def test_a_rank_s_own_sleep_is_no_wait_for_other_ranks():
    job, reading = SampledJob(), own("<module>:50", "read:9")
    job.facts.backend, job.log.cpu = "gloo", CpuUse(steps=100, wall=20.0, running=5.0)
    for _ in range(100):
        job.spend(0.1, reading).spend(0.05, reading, sampler.IDLE).train(1, 0.05)
    steps = tree.of(job.evidence()).steps
    assert sum(each.seconds for each in steps.leaves(Use.RANKS)) < 0.01 * steps.seconds


def waits_outside_the_model(*, asleep, at_the_line, other_threads=0.0):
    """Of a step of 20 ms. Samples that lie further apart than that never see a sleep."""
    job = SampledJob()
    job.log.cpu = CpuUse(steps=500, wall=10.0, user=10 * (1 - asleep + other_threads), running=10 * (1 - asleep))
    for _ in range(500):
        job.spend(0.02 * at_the_line, own("<module>:50"), sampler.NATIVE).train(1, 0.02 * (1 - at_the_line))
    found = tree.of(job.evidence())
    return [(round(found.share_of([each]), 1), each.detail) for each in found.leaves(Use.HOST_CODE)]


@pytest.mark.parametrize("share", [0.4, 0.6, 0.8])
def test_a_short_sleep_at_a_line_of_the_loop_is_no_work_of_the_model(share):
    assert waits_outside_the_model(asleep=share, at_the_line=share) == [(share, frames.WAITING)]


def test_a_sleep_while_other_threads_compute_is_not_called_a_wait():
    assert waits_outside_the_model(asleep=0.6, at_the_line=0.6, other_threads=1.2) == [(0.6, "")]


@pytest.mark.parametrize(("asleep", "loss"), [(0.0, 0.6), (0.2, 0.15), (0.2, 0.6)])
def test_the_loss_stays_work_although_the_thread_sometimes_sleeps(asleep, loss):
    assert waits_outside_the_model(asleep=asleep, at_the_line=loss) == []
