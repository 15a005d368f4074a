import pytest
from pytest import approx

from profagent._probe import sampler
from profagent._probe.schema import Garbage, Items, Loader
from profagent._probe.step_samples import DEVICE_BUSY
from sampled import FORWARD_PASS, MODEL, SAVE, SampledJob, library, own

LOOP = "<module>:50", "train:30"


def pausing(*pauses, job=None):
    job = job or SampledJob()
    for _ in range(5):
        job.train(50)
        for pause in pauses:
            job.spend(*pause)
    return job.train(20)


@pytest.mark.parametrize(
    ("stack", "cause", "where"),
    [
        (MODEL + own(*LOOP, "maybe_save:40", "estimate:7", "<genexpr>:8"), "evaluation", "estimate:8"),
        (MODEL + own(*LOOP), "evaluation", "train:30"),
        (library("ranker/trainer.py", "Trainer.evaluate") + own(*LOOP), "evaluation", "train:30"),
        (SAVE + own(*LOOP, "evaluate:12"), "checkpoint", "evaluate:12"),
        (library("wandb/sdk/run.py", "log") + own(*LOOP, "save_test:3"), "logging", "save_test:3"),
        (own(*LOOP, "save_and_validate:3"), "unknown", "save_and_validate:3"),
        (FORWARD_PASS, "unknown", None),
    ],
    ids=[
        "evaluation",
        "evaluation in the loop itself",
        "a library's",
        "checkpoint",
        "logging",
        "names prove nothing",
        "a slow step",
    ],
)
def test_a_pause_is_known_by_its_stack_and_named_by_the_user_s_function(stack, cause, where):
    job = pausing((2, stack))
    assert job.findings() == [("pauses", cause, where)]
    (finding,) = job.report()["findings"]
    assert finding["lost_share"] == approx(10 / 18.1, abs=0.01) and "5 pauses took 10 s" in finding["message"]


def test_one_pause_may_hold_an_evaluation_and_a_checkpoint():
    job = pausing((2, MODEL + own(*LOOP, "validate:4")), (1, SAVE + own(*LOOP, "store:9")))
    assert job.findings() == [("pauses", "evaluation", "validate:4"), ("pauses", "checkpoint", "store:9")]
    phases = job.report()["phases"]
    assert (phases["evaluation"], phases["checkpoints"]) == (approx(10, rel=0.02), approx(5, rel=0.02))


def test_a_function_that_steps_enter_too_does_not_name_a_pause():
    job = SampledJob()
    for _ in range(5):
        job.train(50, also=(0.004, own(*LOOP, "next_batch:2"))).spend(2, own(*LOOP, "score:6", "next_batch:2"))
    assert job.train(9).findings() == [("pauses", "unknown", "score:6"), ("host_code", "host", "next_batch:2")]


def test_in_a_framework_s_loop_its_function_tells_the_pause():
    trainer = library("transformers/trainer.py", "Trainer.train") + own("<module>:50")
    inner = library("transformers/trainer.py", "Trainer._maybe_log_save_evaluate") + trainer
    job = SampledJob()
    for _ in range(5):
        job.train(50, also=(0.003, inner)).spend(
            2, MODEL + library("transformers/trainer.py", "Trainer.evaluate") + inner
        )
    (finding,) = job.train(9).report()["findings"]
    assert (finding["cause"], finding["where"]["line"]) == ("evaluation", 50)
    assert finding["where"]["inside"] == "transformers.trainer.Trainer.evaluate"


def test_short_pauses_a_suspension_and_a_server_s_waits_raise_no_alarm():
    assert pausing((0.15, SAVE + own(*LOOP))).report()["verdict"] == "no large stall"
    assert pausing((600, FORWARD_PASS, sampler.SUSPENDED)).findings() == []
    assert pausing((60, own(*LOOP, "serve:3"), sampler.IDLE), job=SampledJob(trains=False)).findings() == []
    assert pausing((60, own(*LOOP, "fetch:3"), sampler.IDLE)).findings() == [("pauses", "waiting", "fetch:3")]


@pytest.mark.parametrize(("largest", "expected"), [(100, ["pauses"]), (900, [])])
def test_long_steps_with_large_batches_are_no_pauses(largest, expected):
    job = SampledJob()
    for _ in range(10):
        job.train(9).train(1, seconds=0.6)
    job.log.items = [Items(step, 8, 0, 0, size) for step, size in enumerate([100, 100, largest])]
    assert [rule for rule, _, _ in job.findings()] == expected


def test_a_function_that_saves_and_then_waits_is_a_checkpoint():
    job = SampledJob()
    for _ in range(4):
        job.train(30).samples.note_save(SAVE + own("<module>:50", "train:25", "keep:8"))
        job.spend(1.0, own("<module>:50", "train:25", "keep:9"), sampler.IDLE)
    assert job.train(30).findings() == [("pauses", "checkpoint", "keep:9")]


def test_a_short_wait_is_no_evaluation_although_its_step_also_ran_the_model():
    job, download = SampledJob().train(10), own("<module>:50", "train:18", "download:12")
    for _ in range(20):
        job.spend(0.04, download).spend(0.08, download, sampler.IDLE).spend(0.03, FORWARD_PASS).train(1, 0.003).train(5)
    assert job.findings() == [("pauses", "waiting", "download:12")]


def test_a_sample_after_a_long_rest_belongs_to_the_step_in_which_it_was_taken():
    job = SampledJob().train(60)
    job.seconds += 0.2
    job.samples.add((MODEL + own(*LOOP, "estimate:7"), sampler.NATIVE), 0.9)
    job.train(30)
    phases = {phase for phase, _, table in job.samples.tables() for stack, _ in table if stack[2][2] == "estimate"}
    assert phases == {"pauses"}


def test_a_sample_that_stands_for_more_than_its_short_step_spoils_no_window():
    job = SampledJob().train(60)
    job.spend(0.3, own(*LOOP, "seldom_seen:7"))
    assert job.log.holds_a_pause(61, wall=0.33) and not job.log.holds_a_pause(61, wall=0.03)


def test_an_encoder_s_call_before_its_decoder_s_is_no_wait_for_requests():
    report = pausing((2, MODEL + own(*LOOP, "encode:3")), job=SampledJob(trains=False)).report()
    assert report["findings"] == [] and "waits for requests" not in str(report["time"])


def test_an_evaluation_that_is_often_too_brief_for_a_pause_is_no_slow_step():
    job = SampledJob()
    for seconds in (0.09, 0.2) * 20:
        job.train(6).spend(seconds, MODEL + own(*LOOP))
    assert job.train(20).findings() == [("pauses", "evaluation", "train:30")]


@pytest.mark.parametrize(("batch", "line"), [(1, 8), (64, 30)])
def test_evaluation_in_tiny_batches_points_at_its_loader(batch, line):
    job = pausing((2.0, MODEL + own(*LOOP)))
    job.log.loaders = [
        Loader(list(own(f"<module>:{at}")), 0, False, False, batches=batches, batch_size=size)
        for at, batches, size in [(7, job.steps, 64), (8, 5000, batch)]
    ]
    finding = job.report()["findings"][0]
    assert (finding["where"]["line"], "batch_size=64" in finding["fix"]) == (line, batch == 1)


def test_a_few_stray_samples_do_not_make_a_pause_s_numpy_work_ordinary():
    ranking = library("numpy/_core/fromnumeric.py", "argsort") + own(*LOOP, "recall:16")
    job = pausing((2.0, ranking), job=SampledJob().train(100, also=(0.004, ranking)))
    assert job.findings()[0] == ("pauses", "unknown", "recall:16")


@pytest.mark.parametrize(("layers", "pauses"), [(8, 1), (1, 0)], ids=["an evaluation", "a wait for another's export"])
def test_the_step_after_a_window_can_hold_a_pause_before_ordinary_steps_are_known(layers, pauses):
    job = SampledJob()
    job.log.profiled_ranges = [(5, 9)]
    job.train(9, 0.02)
    for layer in range(layers):
        job.spend(4 / layers, own(f"forward:{layer}") + MODEL + own(*LOOP))
    assert sum(each.count for each in job.train(9, 0.02).log.settled().pauses) == pauses


@pytest.mark.parametrize(("state", "cause"), [(DEVICE_BUSY, "evaluation"), (0, "unknown")])
def test_an_evaluation_on_a_device_is_seen_at_the_line_that_reads_its_result(state, cause):
    job = pausing((2, own(*LOOP, "score:9"), sampler.NATIVE | state))
    assert job.findings() == [("pauses", cause, "score:9")]


def test_an_evaluation_that_mostly_computes_metrics_is_one_and_its_last_run_counts_whole():
    parts = (0.1, MODEL + own(*LOOP, "score:8")), (1.9, own(*LOOP, "score:9", "ranks:3"), sampler.PYTHON)
    job = pausing(*parts)
    for part in parts:
        job.spend(*part)
    (finding,) = job.report()["findings"]
    assert finding["cause"] == "evaluation" and "another 2 s after the last step" in finding["message"]


def test_collections_that_keep_falling_on_one_call_of_a_model_are_no_evaluation():
    job = SampledJob()
    for _ in range(6):
        job.train(40, also=(0.01, MODEL + own(*LOOP))).spend(0.5, MODEL + own(*LOOP), sampler.PYTHON)
    job.log.garbage = Garbage(250, 3.0)
    assert [rule for rule, _, _ in job.train(10).findings()] == ["garbage_collection"]
