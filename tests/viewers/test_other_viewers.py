"""Our archive and our exports, in the real HTA and the real TensorBoard."""

import json
import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from profagent import _layout
from support import BIN, ROOT, SCRIPTS, ask, profagent, public, read_trace, until
from unit.test_archive import ended_run, finish

pytestmark = pytest.mark.slow

RUN = next(ROOT.glob("tests/fixtures/archive-1/*/*/*"))


def hta(folder):
    from hta.trace_analysis import TraceAnalysis

    return TraceAnalysis(trace_dir=str(folder))


def archived(tmp_path, name):
    """A public GPU trace, shipped as if the probe had recorded it twice."""
    assignment = ended_run(tmp_path)
    for window in "ab":
        Path(assignment.spool, f"processes/p/{window}.json").write_bytes(next(public(name).iterdir()).read_bytes())
    return finish(assignment).folder / _layout.window_folder("0", "b")


def test_hta_opens_an_archived_single_gpu_trace_that_had_no_rank(tmp_path):
    breakdown = hta(archived(tmp_path, "h100-vit")).get_temporal_breakdown(visualize=False)
    device = ask("report", public("h100-vit"))["ranks"][0]["device"]
    assert list(breakdown["rank"]) == [0]
    # HTA rounds each event to whole microseconds.
    assert breakdown["kernel_time(us)"][0] / 1000 == pytest.approx(device["span_ms"], rel=0.01)
    assert breakdown["idle_time(us)"][0] / 1000 == pytest.approx(device["idle_ms"], rel=0.04)


def test_hta_finds_every_rank_of_an_export_with_our_figures(tmp_path):
    profagent("export", public("dlrm-8-ranks"), "--to", tmp_path / "out")
    breakdown = hta(tmp_path / "out").get_temporal_breakdown(visualize=False).sort_values("rank")
    ours = ask("report", public("dlrm-8-ranks"))["ranks"]
    assert list(breakdown["rank"]) == list(range(8))
    assert list(breakdown["idle_time(us)"] / 1000) == pytest.approx(
        [rank["device"]["idle_ms"] for rank in ours], rel=0.01
    )


@pytest.mark.parametrize(("name", "ranks"), [("resnet50-4-workers", [0]), ("nsys-2gpu-before", [0, 1])])
@pytest.mark.thorough
def test_hta_opens_exports_of_old_traces_and_of_nsys(tmp_path, name, ranks):
    profagent("export", public(name), "--to", tmp_path / "out")
    breakdown = hta(tmp_path / "out").get_temporal_breakdown(visualize=False)
    assert sorted(breakdown["rank"]) == ranks and min(breakdown["compute_time_pctg"]) > 60


def test_hta_loads_each_rank_of_a_real_run():
    assert sorted(hta(RUN / "step-0/steps5-9").t.traces) == [0, 1]


@contextmanager
def tensorboard(command, url):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as server:
        try:
            base = url(server)

            def get(route):
                with suppress(OSError):
                    return json.load(urllib.request.urlopen(f"{base}data/plugin/pytorch_profiler/{route}"))

            yield get
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):  # TensorBoard can miss a SIGTERM.
                server.wait(3)
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def loaded(get, count):
    return until(
        lambda: (runs := get("runs")) and not runs["loading"] and len(runs["runs"]) == count and runs["runs"], 180
    )


def test_tensorboard_opens_the_archive_as_it_is():
    def url(server):
        return next(line for line in server.stderr if "http://" in line).split(" at ")[1].split()[0]

    command = [BIN / "tensorboard", "--logdir", RUN, "--host=127.0.0.1", "--port=0", "--load_fast=false"]
    with tensorboard(command, url) as get:
        assert loaded(get, 1) == ["step-0/steps5-9"]
        assert get("workers?run=step-0/steps5-9&view=Overview") == ["rank0", "rank1"]
        rows = get("overview?run=step-0/steps5-9&worker=rank1&span=1")["steps"]["rows"]
    times = sorted(sum(cell for cell in row[1:] if not isinstance(cell, str)) / 1000 for row in rows)
    assert [row[0] for row in rows] == list("56789")
    assert times[2] == pytest.approx(ask("report", RUN)["ranks"][1]["step_ms"], rel=0.02)


@pytest.mark.thorough
def test_view_gives_tensorboard_each_window_of_a_single_process():
    profagent("run", "--", sys.executable, SCRIPTS / "loop.py", "--steps=106")

    def url(server):
        return [server.stdout.readline() for _ in range(2)][1].split()[-1]

    with tensorboard([BIN / "profagent", "view", "last", "--tensorboard"], url) as get:
        assert sorted(loaded(get, 2)) == ["step-0.steps101-105", "step-0.steps5-9"]
        rows = get("overview?run=step-0.steps101-105&worker=rank0&span=1")["steps"]["rows"]
    assert [int(row[0]) for row in rows] == [101, 102, 103, 104, 105]


def test_a_merged_export_has_all_ranks_on_one_clock(tmp_path):
    (path,) = ask("export", RUN, "--to", tmp_path / "out", "--merged")["files"]
    events = read_trace(path)["traceEvents"]
    titles = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    ends = {
        titles[event["pid"]][:6]: event["ts"] + event["dur"] for event in events if event["name"] == "ProfilerStep#8"
    }
    assert list(ends) == ["rank 0", "rank 1"] and ends["rank 0"] == pytest.approx(ends["rank 1"], abs=30_000)
    assert all(event.get("ts", 0) >= 0 and isinstance(event["pid"], int) for event in events)


def test_a_merged_export_tells_each_rank_s_device_from_its_host(tmp_path):
    (path,) = ask("export", public("dlrm-8-ranks"), "--to", tmp_path / "out", "--merged")["files"]
    events = read_trace(path)["traceEvents"]
    titles = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert {titles[e["pid"]] for e in events if e.get("cat") == "kernel"} == {f"rank {n} device {n}" for n in range(8)}
    assert all(" host " in titles[event["pid"]] for event in events if event.get("cat") == "cpu_op")
