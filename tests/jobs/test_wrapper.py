"""`profagent run` is invisible to its command, under no tool and under each real one."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from jobs.conftest import PRELUDE
from support import BIN, QUICK_TORCH, SCRIPTS, STAND_INS, TOOLS, ask, build_nvml, need, nsys, profagent, until

pytestmark = pytest.mark.slow

LOOP = [sys.executable, str(SCRIPTS / "loop.py")]
COUNT_SIGNALS = """
import os, signal, sys
got = []
for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda number, _: got.append(signal.Signals(number).name))
print(os.getpid(), flush=True)
sys.stdin.readline()
print(*got)
"""


def nvprof():
    return need((TOOLS / "nvprof/bin/nvprof").exists() and TOOLS / "nvprof/bin/nvprof", "nvprof")


@pytest.fixture
def tools(site, monkeypatch):
    site(f"tools: {{nsys: {{path: {nsys()}}}, nvprof: {{path: {nvprof()}}}, dlprof: {{path: {STAND_INS}/dlprof}}}}")
    monkeypatch.setenv("STAND_IN_NSYS", str(nsys()))
    yield
    assert not tool_processes()


def tool_processes():
    """Those of this test, by its own archive in their environment."""
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (environment := process.info["environ"] or {}).get("PROFAGENT_ARCHIVE") == os.environ["PROFAGENT_ARCHIVE"]
        and "PROFAGENT_TOOL_OF" in environment
    ]


@pytest.fixture(params=["torch", "nsys", "nvprof", "dlprof"])
def tool(request):
    if request.param != "torch":
        request.getfixturevalue("tools")
    return request.param


def test_the_command_keeps_its_input_output_files_arguments_and_exit_code(profiled, tool, tmp_path):
    with (tmp_path / "extra").open("a") as extra:
        shell = f'cat; echo "$1"; echo more >&{extra.fileno()}; yes | head -n 1; echo "$LC_CTYPE"; exit 7'
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))}
        outcome = profiled(
            ["bash", "-c", shell, "-", "a 'b' %p $c"], tool, input="in\n", pass_fds=[extra.fileno()], env=environment
        )
    assert (outcome.done.returncode, (tmp_path / "extra").read_text()) == (7, "more\nmore\n")
    ending, advice = outcome.done.stderr.splitlines()
    assert ending == "profagent: The job failed with exit code 7." and advice.startswith("profagent: see profagent")


def test_the_wrapper_dies_by_the_command_s_signal(profiled, tool):
    assert profiled(["sh", "-c", "kill -USR2 $$"], tool).done.returncode == -signal.SIGUSR2


def test_each_signal_arrives_once_whether_sent_to_the_wrapper_or_to_the_whole_tree(tool):
    command = [BIN / "profagent", "run", "--profile", tool, "--", sys.executable, "-c", COUNT_SIGNALS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as wrapper:
        wrapper.stdout.readline()
        time.sleep(0.5)
        whole_tree = {psutil.Process(wrapper.pid), *psutil.Process(wrapper.pid).children(True), *tool_processes()}
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
            for targets in ([wrapper], whole_tree):
                for target in targets:
                    with contextlib.suppress(psutil.NoSuchProcess):  # One of our own short-lived helpers.
                        target.send_signal(number)
                time.sleep(0.9)
        assert wrapper.communicate("\n")[0] == "SIGUSR1 SIGUSR1 SIGTERM SIGTERM SIGINT SIGINT\n"
    assert wrapper.returncode == 0


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


# When the wrapper is killed, the collector ends the tool's processes. It may reach the shim before the shim has acted.
@pytest.mark.parametrize("victim", ["wrapper", "shim"])
def test_killing_the_wrapper_kills_the_command_and_the_run_is_still_archived(tool, victim):
    command = [BIN / "profagent", "run", "--profile", tool, "--", "sh", "-c", "echo $$; exec sleep 100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as wrapper:
        job = psutil.Process(int(wrapper.stdout.readline()))
        until(lambda: ask("status")["runs"])
        (wrapper if victim == "wrapper" else job.parent()).kill()
    assert wrapper.returncode == -signal.SIGKILL
    until(lambda: has_ended(job), 30)
    until(lambda: ask("status", "last")["state"] not in ("running", "collecting"), 30)


def test_a_bad_request_a_broken_site_file_or_an_unwritable_archive_still_runs_the_command(site, monkeypatch):
    done = profagent("run", "--profile", "nsis", "--", "echo", "ran")
    assert (done.stdout, "did you mean 'nsys'?" in done.stderr) == ("ran\n", True)
    site("limits: [")
    monkeypatch.setenv("PROFAGENT_ARCHIVE", "/proc/none")
    monkeypatch.setenv("TMPDIR", str(Path(os.environ["PROFAGENT_CONFIG"]).parent))
    done = profagent("run", "--", "echo", "ran")
    assert (done.stdout, "not valid YAML" in done.stderr, "traces stay in" in done.stderr) == ("ran\n", True, True)
    assert profagent("run", "--", "no-such-program", check=False).returncode == 127


def test_without_a_site_file_runs_go_to_the_user_s_data_folder(monkeypatch, tmp_path):
    if Path("/etc/profagent/profagent.yaml").exists():
        pytest.skip("this machine has a site file")
    monkeypatch.delenv("PROFAGENT_ARCHIVE")
    monkeypatch.delenv("PROFAGENT_CONFIG")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    profagent("run", "true")
    assert ask("status", "last")["path"].startswith(f"{tmp_path}/data/profagent/")


def test_a_tool_that_fails_to_start_leaves_the_command_to_run_exactly_once(profiled, site):
    site(f"tools: {{nsys: {{path: {nsys()}, args: [--no-such-flag]}}}}")
    outcome = profiled(["sh", "-c", "echo once; exit 3"], "nsys")
    assert "ran unprofiled: nsys exited with 1" in outcome.reason and "no-such-flag" in outcome.reason


def test_nsys_records_both_default_windows_by_step_and_the_job_runs_on(profiled, tools):
    outcome = profiled([*LOOP, "--steps=120", "--exit=5"], "nsys")
    report = ask("report", "last")
    assert (outcome.ranks, report["windows"]) == ([(0, "captured")], ["steps5-9", "steps101-105"])
    assert report["ranks"][0]["steps"] == 5


@pytest.mark.thorough
def test_nsys_around_torchrun_tells_the_ranks_apart(profiled, tools):
    outcome = profiled(["torchrun", "--standalone", "--nproc-per-node=2", LOOP[1], "--ddp"], "nsys", compare=False)
    assert outcome.ranks == [(0, "captured"), (1, "captured")]
    assert [rank["rank"] for rank in ask("report", "last")["ranks"]] == [0, 1]


def test_nsys_for_seconds_neither_kills_the_program_nor_loses_its_exit_code(profiled, tools):
    outcome = profiled(["sh", "-c", "sleep 5; echo survived; exit 6"], "nsys,seconds=1")
    assert (outcome.ranks, outcome.reason) == ([(0, "missing")], "nsys recorded no CUDA or NVTX events")
    assert list(Path(outcome.status["path"]).glob("tools/0/rank0/*.nsys-rep"))


@pytest.mark.parametrize(("then", "windows"), [("", ["whole1"]), (QUICK_TORCH + PRELUDE + "train(10)", ["steps5-9"])])
def test_nsys_records_a_python_without_torch_whole_and_one_that_imports_it_later_by_steps(
    profiled, script, tools, then, windows
):
    body = then or "for _ in range(3):\n    with nvtx.annotate('solve'):\n        sum(range(10**5))\nprint('done')"
    outcome = profiled(script(body, prelude="", before="import nvtx\n"), "nsys", compare=not then)
    report = ask("report", "last")
    assert (outcome.ranks, report["windows"]) == ([(0, "captured")], windows)
    assert then or [(each["name"], each["calls"]) for each in report["ranks"][0]["operators"]] == [("solve", 3)]


def test_a_qdstrm_that_nsys_leaves_is_kept(profiled, site, tmp_path):
    # A killed nsys leaves it under its TMPDIR; when it is killed in time is a matter of luck.
    (tmp_path / "nsys").write_text(
        '#!/bin/sh\nwhile [ "${1#/}" = "$1" ]; do shift; done; "$@"; echo x >$TMPDIR/nsys-report-1.qdstrm'
    )
    (tmp_path / "nsys").chmod(0o755)
    site(f"tools: {{nsys: {{path: {tmp_path}/nsys}}}}")
    outcome = profiled(["true"], "nsys")
    assert list(Path(outcome.status["path"]).glob("tools/0/rank0/*.qdstrm")) and "QdstrmImporter" in outcome.reason


def test_nvprof_without_a_driver_and_on_a_new_gpu_says_why(profiled, tools, tmp_path):
    assert "nvprof wrote no output" in profiled(["sh", "-c", "exit 7"], "nvprof").reason
    environment = os.environ | {"LD_LIBRARY_PATH": build_nvml(tmp_path / "nvml")}
    (rank,) = profiled(["echo", "once"], "nvprof", env=environment).status["ranks"]
    assert "compute capability 9.0" in rank["reason"] and rank["fix"] == "use profile:nsys"


def test_without_an_allocation_the_gpus_that_ranks_report_are_sampled(profiled, script, tmp_path):
    body = """
        import json, os, pathlib, time
        folder = pathlib.Path(os.environ["PROFAGENT_SPOOL"], "processes/p")
        folder.mkdir()
        state = {"pid": 1, "task": "0.0", "started": 1, "updated": 1, "facts": {"device_uuid": "2"}}
        (folder / "state.json").write_text(json.dumps(state))
        time.sleep(4)
        """
    environment = os.environ | {"LD_LIBRARY_PATH": build_nvml(tmp_path / "nvml")}
    outcome = profiled(script(body, prelude=""), compare=False, env=environment)
    samples = json.loads(next(Path(outcome.status["path"]).glob("samples/*")).read_text())
    assert (samples["gpus"], samples["points"][-1][-1]) == (["GPU-2"], [[None, 30_000_000_000, None, ""]])


def test_dlprof_ranks_share_nothing_and_the_probe_makes_its_calls(tools, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(STAND_INS / "modules"))
    job = {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "2"}
    command = [BIN / "profagent", "run", "--profile=dlprof", "--", *LOOP]
    ranks = [
        subprocess.Popen(
            command, cwd=tmp_path, env=os.environ | job | {"SLURM_PROCID": n, "RANK": n}, stderr=subprocess.PIPE
        )
        for n in "01"
    ]
    first, second = (rank.communicate()[1].count(b"profagent: ") for rank in ranks)
    assert first >= 2 and second == 0
    assert [rank.wait() for rank in ranks] == [0, 0]
    assert (tmp_path / "dlprof-calls.1").read_text() == "init\nemit_nvtx\nend\n"
    status, report = ask("status", "77"), ask("report", "77")
    kept = sorted(path.name for path in Path(status["path"]).glob("tools/0/rank1/*"))
    assert (status["state"], kept) == ("complete", ["dlprof_dldb.sqlite", "rank1.qdrep", "rank1.sqlite", "tool.log"])
    assert [(rank["rank"], rank["steps"]) for rank in report["ranks"]] == [(0, 5), (1, 5)]
    assert sorted(line.split()[0] for line in report["viewers"]) == ["dlprofviewer", "nsys-ui"]


@pytest.mark.quiet
def test_gaudi_steps_come_from_mark_step_after_twenty_and_engines_are_reported(profiled, script, monkeypatch, tmp_path):
    (tmp_path / "habana_perf_tool").write_text('#!/bin/sh\n[ "$1" = --trace ] && grep -c traceEvents "$2"')
    (tmp_path / "habana_perf_tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(STAND_INS / "modules"))
    body = """
        import habana_frameworks.torch.core as core
        for _ in range(26):
            torch.ones(600, 600) @ torch.ones(600, 600)
            core.mark_step()
        """
    outcome = profiled(script(body, prelude="import torch"), "gaudi", compare=False)
    report = ask("report", "last")
    assert (outcome.steps, report["ranks"][0]["engines"]) == (
        [[21, 22, 23, 24, 25]],
        pytest.approx({"MME": 0.1, "TPC": 0.8}, abs=0.01),
    )
    assert "idle_matrix_engines" in [finding["rule"] for finding in report["findings"]]
    assert next(Path(outcome.status["path"]).glob("tools/0/rank0/habana_perf_tool*")).read_text() == "1\n"
    advice = next(Path(outcome.status["path"]).glob("tools/0/rank0/habana_perf_tool*"))
    advice.unlink()  # As under the hooks, whose collector runs nothing from the user's PATH.
    assert str(advice) in " ".join(ask("report", "last")["notes"]) and advice.read_text() == "1\n"
    assert profiled(script(body, prelude="import torch"), "torch", compare=False).steps == [[5, 6, 7, 8, 9]]
    assert json.loads(profagent("report", "last", "--json").stdout)["ranks"][0]["device"]


@pytest.mark.quiet
def test_what_a_child_wrote_is_sampled_once():
    child = "sleep 2; head -c 500M /dev/zero >/dev/null; sleep 2"
    profagent("run", "--", "sh", "-c", f"sh -c '{child}'; sleep 3")
    samples = next(Path(ask("status", "last")["path"]).glob("samples/*"))
    points = json.loads(samples.read_text())["points"]
    written = sum(after[4] * (after[0] - before[0]) for before, after in itertools.pairwise(points))
    assert written == pytest.approx(500 << 20, rel=0.1)


@pytest.mark.quiet
def test_short_lived_processes_count_and_so_does_a_spike_at_the_very_end(tmp_path):
    spike = "import torch; torch.optim.SGD([torch.ones(1)]).step(); len(b'x' * (900 << 20))"
    busy = "timeout 4 sh -c 'while :; do head -c 3M /dev/zero | md5sum; done' >/dev/null"
    profagent("run", "--", "bash", "-c", f'{busy}; {sys.executable} -c "{spike}"')
    samples = json.loads(next(Path(ask("status", "last")["path"]).glob("samples/*")).read_text())
    assert max(point[1] for point in samples["points"][:2]) > 0.15  # The living shells alone use a hundredth.
    assert samples["peak_memory"] > 1000 << 20


def test_the_collector_gives_way_to_the_job(profiled):
    code = "import psutil; job = psutil.Process()\n"
    code += "print(max(e.nice() for e in job.parents()[1].children()) - job.nice())"
    assert profiled([sys.executable, "-c", code], compare=False).done.stdout == "10\n"
