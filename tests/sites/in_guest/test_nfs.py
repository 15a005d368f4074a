"""An archive on NFS, where each client believes its cache and the server decides who owns a file."""

import json
import os
import time

import pytest

from cluster.lab import HOME
from cluster.test_story import LOOP
from sites.in_guest.site import AGED_ARCHIVE, ONE_OWNER_ARCHIVE

# Calls the command in one process, because starting Python for each would leave long gaps in which nothing is read.
POLL = """import os, sys
from profagent._cli import group
job, stop = sys.argv[1:]
while not os.path.exists(stop):
    group(["status", job, "--json"], standalone_mode=False)
    print("\\0", flush=True)
"""


def test_prune_works_where_root_is_squashed(site):
    for user in ("ada", "bob"):
        site.sh(f"umask 077; cp -r {HOME}/tests/fixtures/archive-1/ada {AGED_ARCHIVE}/{user}", user=user)
    site.configure("retention: {trace_days: 0, report_days: null}", archive=AGED_ARCHIVE)
    assert len(json.loads(site.sh("profagent prune --json", "n1").stdout)["removed"]) == 2
    archive = site.path(AGED_ARCHIVE)
    assert not list(archive.glob("*/*/*/step-*")) and len(list(archive.glob("*/*/*/report.html"))) == 2
    assert [path.stat().st_uid for path in sorted(archive.glob("*/*/*/pruned"))] == [61001, 61002]


def test_status_never_says_lost_while_other_clients_replace_their_manifests(site):
    site.configure("timing: {heartbeat: 2}")
    site.sh("rm -f go polled", user="bob")
    wait = "until [ -e go ]; do sleep 1; done"
    job = site.submit(f"srun sh -c '{wait}'", "-N2 --comment=profile:armed", "bob")
    site.status_when(job, lambda status: list(status["nodes"].values()) == ["running"] * 2, "bob")
    site.path(f"{HOME}/poll.py").write_text(POLL)
    poller = site.spawn(f"python {HOME}/poll.py {job} polled >{job}.seen 2>&1", user="bob")
    try:
        time.sleep(30)
        site.sh("touch go", user="bob")
        site.finish(job, "bob")
    finally:
        site.sh("touch polled", user="bob")
    assert poller.wait() == 0, site.output(job, "seen", "bob")[-2000:]
    answers = map(json.loads, site.output(job, "seen", "bob").split("\0")[:-1])
    seen = [" ".join([status["state"], *status["nodes"].values()]) for status in answers]
    print(len(seen), "answers:", set(seen))
    assert len(seen) > 30 and seen[0] == "running running running"
    assert not [line for line in seen if "lost" in line or "pending" in line]


def timed(site, words):
    began = time.monotonic()
    return site.ask(words), time.monotonic() - began


class TestAnArmedJob:
    @pytest.fixture(scope="class")
    @classmethod
    def job(cls, cluster):
        cluster.sh("rm -f go", user="ada")
        job = cluster.submit(f"srun {LOOP} --until go --sleep 0.3", "-N2 --comment=profile:armed")
        try:
            cluster.status_when(job, lambda status: [rank["steps"] > 0 for rank in status["ranks"]] == [True, True])
            yield job
        finally:
            cluster.sh("touch go", user="ada")
            print(cluster.logs())
            cluster.finish(job)

    def test_stacks_answers_well_within_its_15_seconds(self, cluster, job):
        for _ in range(3):
            _, starting = timed(cluster, f"status {job}")
            stacks, seconds = timed(cluster, f"stacks {job}")
            print(f"stacks took {seconds:.1f} s, and status {starting:.1f} s")
            assert stacks["silent_nodes"] == [] and seconds - starting < 10
            assert sorted(rank for group in stacks["groups"] for rank in group["ranks"]) == [0, 1]

    def test_capture_answers_well_within_its_minute(self, cluster, job):
        _, starting = timed(cluster, f"status {job}")
        report, seconds = timed(cluster, f"capture {job} steps=3")
        print(f"capture took {seconds:.1f} s, and status {starting:.1f} s")
        assert [(rank["rank"], rank["steps"]) for rank in report["ranks"]] == [(0, 3), (1, 3)]
        assert seconds - starting < 45


def test_a_server_that_gives_every_file_one_owner_gets_one_folder_and_the_admin_a_warning(site):
    site.configure(archive=ONE_OWNER_ARCHIVE)
    job = site.submit("srun echo fine", "-N2 --comment=profile:torch", "eve")
    status = site.finish(job, "eve")
    assert (status["user"], status["nodes"]) == ("eve", {"n1": "done", "n2": "done"})
    assert "all_squash" in site.sh("profagent doctor --user eve", "n1", check=False).stdout
    assert os.listdir(site.path(ONE_OWNER_ARCHIVE)) == ["eve"]
