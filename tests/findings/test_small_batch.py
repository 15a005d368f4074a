import pytest
from pytest import approx
from torch.utils.data import DataLoader

from profagent._probe import settings
from profagent._probe.schema import Facts, Items, Loader
from sampled import FORWARD_PASS, MODEL, library, own
from synthetic import (
    GEMM,
    GpuTrace,
    first_finding,
    logged,
    sampled,
    savings,
)

LAUNCHING = GpuTrace().steps(lambda t: [(t.work(95), t.launch(20, GEMM)) for _ in range(100)])


@pytest.mark.parametrize(("peak", "rule", "saving"), [(4, "small_batch", 0.75), (60, "host_bound", 0.8)])
def test_a_gpu_that_waits_for_launches_needs_free_memory_for_a_larger_batch(peak, rule, saving):
    assert savings(logged(LAUNCHING, device_bytes=80, peak_device_bytes=peak, batch_size=8)) == {
        rule: approx(saving, abs=0.02)
    }


def test_an_armed_job_is_judged_by_the_gpu_s_use():
    found = logged(
        walls=[6.0] * 100,
        stacks={FORWARD_PASS: 600},
        accelerator="cuda",
        device_bytes=80,
        peak_device_bytes=10,
        batch_size=4,
    )
    finding = first_finding(sampled(found, lambda _: (30, "")))
    assert (finding["step_share"], finding["confidence"]) == (approx(0.7), "low")
    assert "Set batch_size=16 in the DataLoader. Check that the model still learns" in finding["fix"]


def on_graphs(batches_in_an_epoch):
    made_at = [*library("graphs/loader.py", "DataLoader.__init__"), *own("main:14")]
    loader = Loader(made_at, 0, False, False, 2, 2 * batches_in_an_epoch)
    log = {"items": [Items(1, 3774, 0, 0, 3774 * 7, 128)], "loaders": [loader]}
    return first_finding(logged(LAUNCHING, log=log, device_bytes=80, peak_device_bytes=1, batch_size=128, trains=True))


def test_a_batch_is_counted_as_the_loader_counts_it_and_an_epoch_keeps_some_steps():
    assert on_graphs(100)["fix"].startswith("Set batch_size=512 in the DataLoader.")
    assert on_graphs(10)["fix"].startswith("Set batch_size=256 in the DataLoader.")
    assert on_graphs(1)["rule"] == "host_bound" and "batch" not in on_graphs(1)["fix"]


def test_where_no_batch_was_seen_none_is_enlarged():
    assert list(savings(logged(LAUNCHING, device_bytes=80, peak_device_bytes=1))) == ["host_bound"]


def serving(*sizes, stacks=None):
    log = {"items": [Items(step, size, 0, 0, size) for step, size in enumerate(sizes * 10)]}
    return logged(
        LAUNCHING, log=log, stacks=stacks, device_bytes=80, peak_device_bytes=1, trains=False, micro_batches=1
    )


def test_a_server_s_usual_batch_grows_until_the_gpu_is_full():
    assert "from 32 to 256" in first_finding(serving(32, 32, 32, 4))["fix"]


def test_a_library_outside_site_packages_is_one_too():
    ranking = (("/ada/libraries/././ranking/model.py", 1, "rank"), *own("main:3"))
    assert "A library calls the model" in first_finding(serving(32, stacks={MODEL + ranking: 1}))["fix"]


def test_a_larger_batch_is_advised_once():
    assert len(savings(serving(2)).keys() & {"small_batch", "one_at_a_time"}) == 1


def test_in_a_sweep_the_batch_is_the_latest_trial_s():
    run = serving(8)
    run.logs[0].log.trials = [20]
    run.logs[0].log.items.append(Items(21, 32, 0, 0, 32))
    assert "from 32 to 256" in first_finding(run)["fix"]


@pytest.mark.parametrize(("data", "size"), [(range(0, 1000, 200), None), (["a graph"] * 5, 1)])
def test_single_positions_from_a_range_are_no_batch_size(data, size):
    settings.note_loader(DataLoader(data, batch_size=1), facts := Facts())
    assert facts.batch_size == size
