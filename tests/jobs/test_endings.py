"""Real jobs that end in each way. Those that need no torch come first, since they are cheap."""

import signal
import subprocess
from pathlib import Path

import pytest

from support import BIN, ask, profagent

pytestmark = pytest.mark.slow

PLAIN = "import multiprocessing, os, subprocess, sys, threading\ndef work():\n    {}['loss']\n"
KEY_ERROR = {"how": "exception", "exception": "KeyError: 'loss'", "line": 3}
HARMLESS = """
import pickle
print(sys.excepthook is sys.__excepthook__, threading.excepthook is threading.__excepthook__, sys.exit)
print(pickle.dumps(sys.exit))
for helper in (threading.Thread(target=work), multiprocessing.Process(target=work)):
    helper.start()
    helper.join()
subprocess.run([sys.executable, "-c", "1 / 0"])
try:
    sys.exit(2)
except SystemExit:
    pass
"""


def facts_of(ending):
    return ending | (ending["where"] or {})


OWN_HOOK = "sys.excepthook = lambda *_: print('own hook')\nwork()"
CHILD = "child = multiprocessing.Process(target=work)\nchild.start()\nchild.join()\nsys.exit(child.exitcode)"
SAME_FOR_ALL = {
    "pool": ("multiprocessing.Pool(1).apply(work)", KEY_ERROR),
    "memory": ("bytearray(1 << 60)", {"how": "out_of_memory", "memory": "host", "line": 4}),
    "signal": ("os.kill(os.getpid(), 11)", {"how": "signal", "signal": 11, "exit_code": None}),
    "harmless": (HARMLESS, {"how": "finished", "exit_code": 0}),
}
BY_THE_PROBE = SAME_FOR_ALL | {
    "own hook": (OWN_HOOK, KEY_ERROR | {"exit_code": 1}),
    "exit while handling": ("try:\n    work()\nexcept KeyError:\n    sys.exit(7)", KEY_ERROR | {"exit_code": 7}),
    "child": (CHILD, KEY_ERROR),
    "exit": ("sys.exit(3)", {"how": "exception", "exit_code": 3, "line": 4}),
}
PRINTS = "import traceback\ntry:\n    work()\nexcept KeyError:\n    traceback.print_exc()\n"
FROM_STDERR = SAME_FOR_ALL | {
    "uncaught": ("work()", KEY_ERROR | {"exit_code": 1, "text": "{}['loss']"}),
    "child": (CHILD, KEY_ERROR),
    "printed": (PRINTS + "sys.exit(7)", KEY_ERROR | {"exit_code": 7}),
    "logged long before": (PRINTS + "os.write(2, b'on\\n' * 20), sys.exit(7)", {"how": "unknown", "exit_code": 7}),
    "syntax": ("1 +", {"how": "exception", "exception": "SyntaxError: invalid syntax", "line": 4}),
}


def assert_ending(expected):
    ending = facts_of(ask("status", "last")["ending"])
    assert {key: ending.get(key) for key in expected} == expected


@pytest.mark.parametrize(("body", "expected"), BY_THE_PROBE.values(), ids=BY_THE_PROBE)
def test_a_job_with_a_library_for_gpus_is_told_how_it_ended(script, profiled, tmp_path, body, expected):
    (tmp_path / "jax.py").touch()
    profiled(script(body, "", "import jax; " + PLAIN), "armed")
    assert_ending(expected)


@pytest.mark.parametrize(("body", "expected"), FROM_STDERR.values(), ids=FROM_STDERR)
def test_any_other_python_s_ending_is_read_from_its_stderr(script, tmp_path, body, expected):
    (tmp_path / "err").write_text('Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nEarlier\n')
    with (tmp_path / "err").open("a") as stderr:
        subprocess.run([BIN / "profagent", "run", "--profile=armed", "--", *script(body, "", PLAIN)], stderr=stderr)
    assert_ending(expected)


def test_where_stderr_is_a_pipe_an_uncaught_exception_is_still_known(script, profiled):
    profiled(script(OWN_HOOK, "", PLAIN), "armed")
    assert_ending(KEY_ERROR)


def test_a_traceback_is_told_of_although_the_job_s_script_exits_with_0(script, profiled):
    profiled(["sh", "-c", '"$0" "$1" 2>err; echo done', *script("work()", "", PLAIN)], "armed")
    report = ask("report", "last")
    assert (report["ending"]["how"], report["findings"][0]["where"]["line"]) == ("finished", 3)
    assert report["headline"] == "The job exited with 0, but its output ends with a traceback of KeyError: 'loss'."


def test_a_message_loses_its_terminal_codes_and_is_cut_between_words(script, profiled):
    profiled(script(r"raise ValueError('\x1b[1;31mbad\x1b[0m ' + 'configuration ' * 200)", "", PLAIN), "armed")
    report = ask("report", "last")
    for text in (report["ending"]["exception"], report["headline"], report["findings"][0]["message"]):
        assert set(text.partition("ValueError: ")[2].rstrip(".").split()) == {"bad", "configuration", "…"}


@pytest.mark.parametrize(("spec", "traces"), [("armed", 0), ("torch", 2)])
def test_a_rank_that_becomes_another_program_has_not_died(script, profiled, spec, traces):
    body = """
        import glob
        optimizer = train(2)
        # Long enough for the collector to read that the process has ended.
        sys.addaudithook(lambda event, args: event == "os.exec" and args[0] == "/nonexistent" and time.sleep(2))
        try:
            os.execv("/nonexistent", ["x"])
        except FileNotFoundError:
            train(5, optimizer)
        assert glob.glob(f"{os.environ['PROFAGENT_SPOOL']}/processes/*-{os.getpid()}-*/reserve")
        os.execvp("true", ["true"]) if sys.argv[1:] else os.execv(sys.executable, [sys.executable, __file__, "again"])
    """
    outcome = profiled(script(body), spec, compare=False)
    assert (outcome.status["ending"]["how"], len(outcome.traces)) == ("finished", traces)
    assert [rank["steps"] for rank in outcome.status["ranks"]] == [7, 7]
    assert "ending" not in [each["rule"] for each in ask("report", "last")["findings"]]


@pytest.mark.parametrize("launcher", [[], ["timeout", "200"]], ids=["kill", "timeout"])
def test_a_job_that_another_process_terminates_has_not_crashed_and_its_steps_are_judged(script, launcher):
    """SIGALRM tells `timeout` that its time is up."""
    body = f"""
        class Rows(torch.utils.data.IterableDataset):
            def __iter__(self):
                while True: yield time.sleep(0.02) or torch.ones(4)
        optimizer = train(1)
        for step, _ in enumerate(torch.utils.data.DataLoader(Rows())):
            train(1, optimizer)
            step == 120 and os.kill(*{"(os.getppid(), 14)" if launcher else "(os.getpid(), 15)"})
    """
    profagent("run", "--profile=armed", "--", *launcher, *script(body), check=False)
    report = ask("report", "last")
    fixes = {each["rule"]: each["fix"] for each in report["findings"]}
    assert report["ending"]["signal"] == signal.SIGTERM and report["headline"].startswith(
        "The job was stopped by SIGTERM"
    )
    assert "`timeout`" in fixes["ending"] and "loader_starvation" in fixes


def test_a_crash_keeps_its_traceback_and_only_the_owner_reads_its_words(script, profiled):
    command = script("raise ValueError('token ' + 'hunter2 \\x1b[2J')  # a private remark", "", PLAIN)
    outcome = profiled(command)
    assert outcome.done.stderr.startswith(subprocess.run(command, capture_output=True, text=True).stderr)
    report, folder = ask("report", "last"), Path(outcome.status["path"])
    assert report["headline"].startswith("The job died at job.py:4 in <module>, of ValueError: token hunter2")
    assert report["findings"][0]["where"]["text"].endswith("a private remark")
    shown = profagent("status", "last").stdout
    assert "ValueError: token hunter2" in shown and "\x1b" not in shown
    files = [path for path in folder.rglob("*") if path.is_file()]
    telling = [path for path in files if b"hunter2" in path.read_bytes() or b"private remark" in path.read_bytes()]
    assert [(path.parent.name, path.stat().st_mode & 0o77) for path in telling] == [("private", 0)]
    assert "of ValueError." in (folder / "report.html").read_text()


def test_the_rank_whose_loader_worker_raised_is_blamed_and_not_its_peer(script, profiled, tmp_path):
    body = f"""
        def decode(rows):
            return 1 / (6 - rows[0])
        def rank_main(rank):
            torch.distributed.init_process_group("gloo", "file://{tmp_path}/" + str(os.getppid()), rank=rank, world_size=2)
            try:
                for _ in torch.utils.data.DataLoader(range(9), num_workers=1, collate_fn=decode if rank else None):
                    torch.distributed.all_reduce(torch.ones(1))
            finally:
                torch.distributed.destroy_process_group()
        torch.multiprocessing.start_processes(rank_main, nprocs=2, start_method="fork")
    """
    ending = facts_of(profiled(script(body), "armed").status["ending"])
    assert (ending["rank"], ending["function"]) == (1, "decode")
    assert ending["exception"] == "ZeroDivisionError: division by zero"


def test_a_rank_that_times_out_is_named_with_the_line_at_which_its_peer_was(script, profiled, tmp_path):
    body = f"""
        import datetime
        def rank_main(rank):
            torch.distributed.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
            options = torch.distributed.AllreduceOptions()
            options.timeout = datetime.timedelta(seconds=4)
            train(3)
            if rank == 0:
                torch.distributed.group.WORLD.allreduce([torch.ones(1)], options).wait()
            time.sleep(60)
        torch.multiprocessing.start_processes(rank_main, nprocs=2, start_method="fork")
    """
    profagent("run", "--profile=armed", "--", *script(body), check=False)
    report = ask("report", "last")
    ending = report["ending"]
    assert (ending["how"], ending["rank"], ending["awaited_rank"]) == ("exception", 0, 1)
    assert ending["awaited_where"]["line"] == ending["where"]["line"] + 1
    assert "same collectives" in report["findings"][0]["fix"]


def test_the_line_of_a_raised_exit_is_found_by_its_code(script, profiled):
    body = """
        import time
        def check(loss):
            if not loss: raise SystemExit("no loss")
            raise SystemExit(3)
        time.sleep(1.5)
        check(1)
    """
    profiled(script(body, "", "pass"), "armed")
    assert ask("report", "last")["findings"][0]["where"]["text"] == "raise SystemExit(3)"


def test_a_training_thread_that_runs_out_of_device_memory_fails_a_job_that_exits_with_0(script, profiled):
    body = """
        import threading
        def fit():
            train(12)
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        threading.Thread(target=fit).start()
    """
    ending = facts_of(profiled(script(body)).status["ending"])
    assert [ending[key] for key in ("how", "memory", "function", "steps")] == ["out_of_memory", "device", "fit", 12]


def test_a_job_that_grew_and_was_killed_is_told_both_and_what_it_lost(script, profiled):
    body = """
        kept, optimizer = [], None
        for step in range(1, 131):
            optimizer = train(1, optimizer)
            kept.append(torch.ones(500_000))
            time.sleep(0.02)
            if step == 40:
                torch.save(model.state_dict(), os.devnull)
        os.kill(os.getpid(), 9)
    """
    profiled(script(body))
    report = ask("report", "last")
    ending, growth = report["findings"][:2]
    assert report["ending"]["signal"] == signal.SIGKILL and report["ending"]["where"]["file"] == "job.py"
    assert report["headline"].startswith("The job was killed by SIGKILL. Host memory grew by ")
    assert float(growth["title"].split()[4]) == pytest.approx(2, rel=0.2) and growth["ranks"] == [0]
    assert "since the last checkpoint, at step 40" in ending["message"]
    assert ending["where"]["text"] == growth["where"]["text"] == "kept.append(torch.ones(500_000))"


def test_a_job_that_is_stopped_in_a_call_that_keeps_the_gil_has_not_outlived_its_python(script):
    body = """
        train(20)
        os.system(f"(sleep 9; kill -9 {os.getpid()}) &")
        time.sleep(2.5), sum(range(1 << 60))
    """
    profagent("run", "--profile=armed", "--", *script(body), check=False)
    seconds = {each["name"]: each["seconds"] for each in ask("report", "last")["time"]["parts"]}
    assert seconds["after the last step"] > 8 and seconds.get("after Python", 0) < 3
