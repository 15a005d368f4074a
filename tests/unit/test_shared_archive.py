"""An archive that many users write to, on a file system and with clocks that may misbehave."""

import errno
import json
import os
import pwd
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from profagent import _files, _slurm
from profagent._archive import homes, owners
from profagent._archive.runs import Run
from profagent._cli import common
from profagent._errors import Failure, NoSuchRun
from support import ROOT, ask, need, profagent
from synthetic import archived_run


@pytest.fixture
def users():
    need(os.geteuid() == 0, "root, to give folders to other users")
    return [each.pw_name for each in pwd.getpwall() if each.pw_uid][:2]


def give(folder, user):
    subprocess.run(["chown", "-Rh", user, folder], check=True)


def test_a_run_belongs_to_its_folder_s_owner_whatever_its_files_claim(tmp_path, users):
    alice, bob = users
    archive = tmp_path / "archive"
    real = archived_run(archive, 7, late=1, user=alice, age_days=1)
    shutil.copytree(archive / alice, archive / bob)
    shutil.copytree(archive / bob / "lab/7.0", archive / bob / "lab/8.0")
    (archive / bob / "loop").symlink_to("loop")
    (archive / bob / "borrowed").symlink_to(archive / alice / "lab")
    (archive / bob / "lab/9.0").symlink_to(real.path)
    (archive / bob / "lab/10.0").symlink_to("10.0")
    give(archive / alice, alice), give(archive / bob, bob)
    assert [run.path for run in homes.find("7")] == [real.path]
    for job in ("8", "9", "10"):
        with pytest.raises(NoSuchRun):
            homes.find(job)
    assert sorted(job["user"] for job in ask("fleet")["jobs"]) == sorted([alice, bob, bob])
    assert ask("status", archive / bob / "lab/7.0")["user"] == bob


def test_of_two_users_runs_with_one_id_slurm_decides_or_nobody_does(tmp_path, users, monkeypatch):
    runs = [archived_run(tmp_path / "archive", 7, user=user) for user in users]
    for user in users:
        give(tmp_path / "archive" / user, user)
    monkeypatch.setattr(_slurm, "job", lambda _: None)
    with pytest.raises(Failure, match="several users"):
        homes.find("7")
    monkeypatch.setattr(_slurm, "job", lambda _: _slurm.Job("RUNNING", "", pwd.getpwnam(users[0]).pw_uid, 0))
    assert homes.find("7") == runs[:1]
    shutil.rmtree(runs[0].path)
    with pytest.raises(NoSuchRun):
        homes.find("7")


def test_folders_that_root_restored_are_runs_of_the_user_that_they_name(tmp_path, users, monkeypatch):
    folder = archived_run(tmp_path / "archive", 7, late=1, user=users[0])
    assert ask("fleet")["jobs"][0]["user"] == ask("status", 7)["user"] == users[0]
    monkeypatch.setattr(os, "geteuid", lambda: pwd.getpwnam(users[0]).pw_uid)
    assert homes.own_runs() == [folder]


def test_an_archive_that_gives_all_files_one_owner_gets_one_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 61001)
    owners._owner_of_our_files.cache_clear()
    (tmp_path / "all").mkdir()
    assert [homes.make_home(str(tmp_path / "all"), "ada") for _ in range(2)] == list((tmp_path / "all").iterdir()) * 2


@pytest.fixture
def running(tmp_path):
    """Gives a run whose only node wrote its manifest this long ago, by its own clock and by the archive's."""
    folder = archived_run(tmp_path / "archive", 1)
    path = folder / "nodes/n0.json"

    def at(own_clock, archive_clock):
        news = {"state": "running", "final": False, "heartbeat": time.time() - own_clock}
        path.write_text(json.dumps(json.loads(path.read_text()) | news))
        os.utime(path, (time.time() - archive_clock,) * 2)
        return folder

    return at


def test_a_node_is_lost_by_its_silence_and_not_by_anybody_s_clock(running, monkeypatch):
    assert [Run.open(running(*ages)).nodes["n0"] for ages in ((900, 0), (0, 900), (70, 70))] == [
        "running",
        "running",
        "lost",
    ]
    folder, now = running(0, 0), time.time()
    monkeypatch.setattr(time, "time", lambda: now + 900)
    assert Run.open(folder).state == "running"


@pytest.mark.parametrize(
    ("returns_at", "state", "waited"), [(300, "done", 300), (630, "done", 630), (999, "lost", 660)]
)
def test_waiting_outlasts_a_silent_node_while_slurm_runs_the_job(running, monkeypatch, returns_at, state, waited):
    manifest, now = running(70, 70) / "nodes/n0.json", [0]

    def sleep(seconds):
        now[0] += seconds
        if now[0] >= returns_at:
            manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"state": "done", "final": True}))

    monkeypatch.setattr(common, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: now[0]))
    monkeypatch.setattr(
        _slurm, "job", lambda _: _slurm.Job("RUNNING" if now[0] < 600 else "COMPLETED", "", os.getuid(), 0)
    )
    (run,) = common.wait_for_runs("1")
    assert (run.nodes["n0"], now[0]) == (state, pytest.approx(waited, abs=3))
    common.wait_for_runs("1")
    assert now[0] == pytest.approx(waited, abs=3), "a job that had ended before is not waited for"


def test_a_stale_handle_is_tried_again(running, monkeypatch):
    folder, real, failed = running(0, 0), _files.open_regular, set()

    def stale_once(path):
        if path not in failed:
            failed.add(path)
            raise OSError(errno.ESTALE, "Stale file handle")
        return real(path)

    monkeypatch.setattr(_files, "open_regular", stale_once)
    run = Run.open(folder)
    assert (run.state, run.notes, len(failed)) == ("running", [], 2)


def test_no_command_overwrites_its_input(tmp_path):
    folder, run = tmp_path / "traces", archived_run(tmp_path / "archive", 1).path
    (trace,) = map(Path, ask("export", ROOT / "tests/fixtures/small.trace.json", "--to", folder)["files"])
    (tmp_path / "link.html").symlink_to(trace)
    shutil.copy(trace, tmp_path / "merged.json.gz")
    files = [trace, tmp_path / "merged.json.gz", run / "run.json", run / "digest.json"]
    before = [path.read_bytes() for path in files]
    for words in (
        ("report", trace, "--html", trace),
        ("report", folder, "--html", tmp_path / "link.html"),
        ("report", 1, "--html", run / "run.json"),
        ("compare", 1, folder, "--html", trace),
        ("fleet", "--html", run / "digest.json"),
        ("export", trace, "--to", folder),
        ("export", tmp_path / "merged.json.gz", "--merged", "--to", tmp_path),
    ):
        assert "would overwrite the input" in profagent(*words, check=False).stderr, words
    assert [path.read_bytes() for path in files] == before
    for _ in range(2):
        profagent("report", folder, "--html", folder / "page")
