"""Faults of the job, the agent, the storage and profagent itself. The `lab` fixture checks that no node drains."""

import subprocess
import time
from contextlib import contextmanager

import psutil
import pytest

from cluster.lab import ARCHIVE, HOME, SCRATCH, SITE_FILE, SPOOL
from cluster.test_story import LOOP, check_archive, states
from support import until

HOOKS = f"{HOME}/prefix/lib/profagent"
ON_N1 = "-w n1 --comment=profile:torch"


@pytest.fixture(scope="session")
def loss(cluster):
    return cluster.sh(LOOP, user="ada").stdout


def is_whole(lab, job, loss):
    status = lab.finish(job)
    return (status["state"], len(check_archive(lab, status)), lab.output(job)) == ("complete", 1, loss)


def waiting_job(lab, options=ON_N1):
    job = lab.submit(f"srun {LOOP} --stop-at 7", options)
    until(lambda: "waiting" in lab.output(job))
    return job


def processes(lab, matching):
    found = []
    for process in psutil.Process(lab.init.pid).children(True) + [
        p for c in lab.children if c.poll() is None for p in psutil.Process(c.pid).children(True)
    ]:
        try:
            found += [process] * (matching in " ".join(process.cmdline()))
        except psutil.Error:
            continue
    return found


@pytest.mark.parametrize(
    ("how", "ends"),
    [
        ("scancel {}", "CANCELLED"),
        pytest.param("scontrol update job={} EndTime=now+1", "TIMEOUT", marks=pytest.mark.thorough),
    ],
)
def test_a_job_ended_mid_window_keeps_its_steps(lab, how, ends):
    job = waiting_job(lab, "-t 10 " + ON_N1 + ",seconds=200")
    lab.sh(how.format(job))
    assert lab.wait(job)[0] == ends
    status = lab.archived(job)
    assert (status["state"], len(check_archive(lab, status))) == ("partial", 1)
    assert status["ranks"][0]["reason"] == "the job was terminated after 2 of 5 steps"
    report, how = lab.ask(f"report {job}"), {"CANCELLED": "cancelled", "TIMEOUT": "time_limit"}[ends]
    assert status["ending"]["how"] == report["ending"]["how"] == how, lab.output(job, "err")
    assert "no checkpoint was seen" in next(
        each["message"].lower() for each in report["findings"] if each["cause"] == how
    )


def test_a_rank_killed_mid_export_keeps_its_whole_events(lab):
    job = lab.submit(f"srun -n2 bash -c 'exec {LOOP} --operators $((SLURM_PROCID * 30000))'", "-n2 " + ON_N1)
    exporter = until(lambda: processes(lab, "--operators 30000"))[0]  # Now, since a search can outlast the export.
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            big = [path for path in lab.path(SPOOL, "n1").glob("*/user/processes/*/*.tmp") if path.stat().st_size > 2e6]
        except FileNotFoundError:
            continue
        if big:
            exporter.kill()
            break
        time.sleep(0.01)
    assert lab.wait(job)[0] == "FAILED"
    status = lab.archived(job)
    assert [rank["state"] for rank in status["ranks"]] == ["captured", "partial"]
    assert "killed while it wrote" in status["ranks"][1]["reason"]
    assert len(check_archive(lab, status)) == 2 and list(lab.path(status["path"]).glob("originals/*rank1*"))


def test_each_attempt_of_a_requeued_job_is_a_run_of_its_own(lab, loss):
    options = "--requeue -N2 --cpus-per-task=3 --mem=2G --time=1:30:00 --comment=profile:torch"
    job = lab.submit(f'sleep 1; {LOOP}; [ -n "$SLURM_RESTART_COUNT" ] || sleep 100', options)
    lab.status_when(job, lambda status: [rank["state"] for rank in status["ranks"]] == ["captured"])
    lab.sh(f"scontrol requeue {job}")
    until(lambda: lab.sh(f"squeue -h -j {job} -o %T").stdout == "PENDING\n")
    first = lab.archived(f"{job}.0")
    lab.sh(f"sleep 2; scontrol update job={job} StartTime=now")
    lab.wait(job)
    second = lab.status_when(job, lambda status: status["attempt"] == 1 and status["state"] in ("complete", "empty"))
    assert (first["state"], first["nodes"], len(check_archive(lab, first))) == (
        "complete",
        {"n1": "done", "n2": "unused"},
        1,
    )
    assert (second["state"], len(check_archive(lab, second)), lab.output(job)) == ("complete", 1, loss)
    earlier, request = (lab.ask(f"report {name}")["request"] for name in (f"{job}.0", job))
    assert request["asked"] == {"nodes": 2, "cpus": 6, "memory_bytes": 2 << 30, "gpus": 0, "seconds": 5400}
    assert (earlier["attempts"], request["attempts"], request["sbatch"]) == (1, 2, [])
    assert request["allocation_seconds"] == pytest.approx(earlier["used"]["seconds"] + request["used"]["seconds"], 0.01)
    assert request["before_python_seconds"] > 2 and 0 <= request["step_share"] < 0.5
    assert 100e6 < request["used"]["memory_bytes"] < 2 << 30


def test_a_heterogeneous_job_accounts_for_the_ranks_of_all_components(lab):
    job = lab.submit(f"srun {LOOP} : {LOOP}", f"{ON_N1} : -w n2 --comment=profile:torch")
    lab.wait(job)
    status = lab.status_when(
        job,
        lambda status: (
            len(status.get("tasks", ())) == 2 and status["state"] != "running" and status["state"] != "collecting"
        ),
    )
    assert (status["state"], states(status)) == ("complete", [("0", 0, "n1", "captured"), ("0", 1, "n2", "captured")])
    assert [rank["rank"] for rank in lab.ask(f"report {job}")["ranks"]] == [0, 1]


def test_a_process_that_outlives_the_epilog_is_waited_for(lab, loss):
    started = 'until [ -n "$(ls $PROFAGENT_SPOOL/processes)" ]; do sleep 0.1; done; sleep 1'
    job = lab.submit(f"(setsid {LOOP} --sleep 0.3 &); {started}", ON_N1)
    status = lab.finish(job)
    assert (status["state"], len(check_archive(lab, status)), lab.output(job)) == ("complete", 1, loss)


def test_a_node_whose_prolog_was_skipped_runs_its_rank_and_status_says_so(lab, loss):
    lab.sh(f"""cd {HOOKS}; mv prolog real-prolog
        printf '#!/bin/sh\\n[ "$SLURMD_NODENAME$1" = n2 ] || exec {HOOKS}/real-prolog "$@"\\n' >prolog; chmod +x prolog""")
    try:
        job = lab.submit(f"srun {LOOP}", "-N2 --comment=profile:torch")
        status = lab.finish(job)
    finally:
        lab.sh(f"cd {HOOKS}; mv real-prolog prolog")
    assert (status["state"], states(status)) == ("partial", [("0", 0, "n1", "captured"), ("0", 1, "n2", "missing")])
    assert "prolog" in status["ranks"][1]["reason"] and lab.output(job) == loss
    assert len(check_archive(lab, status)) == 1


def test_a_comment_changed_mid_run_loses_nothing_and_one_added_then_is_named(lab, loss):
    change = "scontrol update job=$SLURM_JOB_ID Comment="
    wait = "echo added; until [ -e seen$SLURM_JOB_ID ]; do sleep 0.2; done; srun true"
    removed, added = lab.submit(f"{change}other; {LOOP}", ON_N1), lab.submit(f"{change}profile:torch; {wait}", "")
    until(lambda: "added" in lab.output(added))
    for command in ("status", "report"):
        done = lab.sh(f"profagent {command} {added}", user="ada", check=False)
        said = " ".join((done.stdout + done.stderr).split())
        assert "comment was added after the job began" in said and "agent is down" not in said
    lab.sh(f"touch seen{added}", user="ada")
    assert is_whole(lab, removed, loss)
    status = lab.finish(added)
    assert status["state"] == "empty" and "no node's prolog saw the request" in status["notes"][0]
    assert "comment was added after the job began" in lab.ask(f"report {added}")["headline"]


def test_a_site_epilog_that_wipes_scratch_and_kills_the_user_s_processes(lab, reconfigure, loss):
    lab.sh(f"""mkdir -p {HOME}/epilog.d; cd {HOME}/epilog.d; ln -sf {HOOKS}/epilog 50-profagent
        printf '#!/bin/sh\\n/bin/rm -rf {SCRATCH}/[0-9]*; /usr/bin/pkill -9 -u $SLURM_JOB_UID -f _collect; exit 0\\n' | tee 10-site >90-site
        chmod +x 10-site 90-site""")
    reconfigure([f"Prolog={HOOKS}/prolog", f"Epilog={HOME}/epilog.d/*"], lab.lines["plugstack_conf"])
    assert is_whole(lab, lab.submit(LOOP, ON_N1), loss)


def test_an_agent_that_was_down_for_the_whole_job_ships_it_later(lab, loss):
    lab.stop_agent("n1")
    job = lab.submit(LOOP, ON_N1)
    lab.wait(job)
    status = lab.ask(f"status {job}")
    assert status["state"] == "collecting" and "agent is down" in status["notes"][0]
    lab.start_agent("n1")
    assert is_whole(lab, job, loss)


@pytest.mark.thorough
def test_an_agent_killed_again_and_again_and_upgraded_mid_job_ships_each_trace_once(lab):
    job = lab.submit(f"{LOOP} --steps 40 --operators 300 --sleep 0.15", ON_N1 + ",skip=2,steps=3,repeat=8")
    until(lambda: list(lab.path(SPOOL, "n1").glob("*/user/processes/*/state.json")))
    lab.sh(f"python -m pip install -q --no-deps --no-index --force-reinstall {HOME}/*.whl")
    lab.install_hooks()
    for pause in range(10):
        time.sleep(0.15 * pause)
        lab.stop_agent("n1", kill=True)
        for collector in processes(lab, "profagent._collect collect") if pause % 2 else ():
            try:
                collector.kill()
            except psutil.NoSuchProcess:
                continue
        lab.start_agent("n1")
    status = lab.finish(job)
    assert (status["state"], len(check_archive(lab, status))) == ("complete", 8)


@pytest.mark.thorough
def test_a_node_that_stays_away_shows_as_lost_and_ships_when_it_is_back(lab):
    lab.configure("timing: {heartbeat: 0.5}")
    lab.stop_agent("n2")
    lab.stop_agent("n1")
    lab.start_agent("n1")
    job = lab.submit(f"srun {LOOP}", "-N2 --comment=profile:torch")
    status = lab.finish(job)
    assert (status["state"], states(status)) == ("partial", [("0", 0, "n1", "captured"), ("0", 1, "n2", "missing")])
    assert "node lost" in status["ranks"][1]["reason"]
    lab.start_agent("n2")
    assert len(check_archive(lab, lab.status_when(job, lambda status: status["state"] == "complete"))) == 2


@contextmanager
def broken_archive(lab, fault):
    if fault in ("hang", "EDQUOT"):
        mount = lab.spawn(
            f"exec python {HOME}/tests/stand_ins/broken_mount.py {ARCHIVE} {fault}", stdout=subprocess.PIPE
        )
        assert mount.stdout.readline() == b"mounted\n"
        try:
            yield
        finally:
            mount.communicate()
        return
    do, undo = {
        "missing": (f"mv {ARCHIVE} {ARCHIVE}.away", f"mv {ARCHIVE}.away {ARCHIVE}"),
        "read-only": (
            f"mount --bind {ARCHIVE} {ARCHIVE} -o ro; mount -t tmpfs -o ro,mode=1777 ro {ARCHIVE}",
            f"umount -l {ARCHIVE} {ARCHIVE}",
        ),
        "full": (f"mount -t tmpfs -o size=16k,mode=1777 small {ARCHIVE}", f"mount -o remount,size=1g {ARCHIVE}"),
    }[fault]
    lab.sh(do)
    try:
        yield
    finally:
        lab.sh(undo)


@pytest.mark.parametrize("fault", ["missing", "read-only", "full", "EDQUOT", "hang"])
def test_a_broken_archive_delays_the_run_and_loses_nothing(lab, loss, fault):
    with broken_archive(lab, fault):
        job = lab.submit(LOOP, ON_N1)
        assert lab.wait(job) == ("COMPLETED", "0:0")
        until(lab.is_idle)
        until(lambda: list(lab.path(SPOOL, "n1").glob("*/user/processes/*/steps5-9.json")), 30)
        if fault != "hang":
            until(lambda: not list(lab.path(SCRATCH, "n1").glob(f"{job}.0/*")), 30, "the scratch to be freed meanwhile")
            until(lambda: "cannot ship 1 of its runs" in lab.sh("profagent doctor", "n1", check=False).stdout, 40)
    assert is_whole(lab, job, loss)
    until(lambda: not lab.leftovers())
    lab.sh(f"! mountpoint -q {ARCHIVE} || umount {ARCHIVE}")


def test_an_archive_closed_to_root_works(lab, loss):
    lab.sh(f"install -d -o nobody -g users -m 1770 {HOME}/squashed")
    lab.configure(archive=f"{HOME}/squashed")
    lab.stop_agent("n1")
    lab.start_agent("n1", capabilities="+chown,+kill,+setgid,+setuid")
    try:
        assert is_whole(lab, lab.submit(LOOP, ON_N1), loss)
    finally:
        until(lambda: not lab.leftovers())
        lab.stop_agent("n1")


def test_the_epilog_can_wait_for_shipping_and_only_so_long(lab):
    lab.configure("timing: {epilog_wait: 6}")
    job = lab.submit("true", ON_N1)
    lab.wait(job)
    assert (lab.leftovers(), lab.ask(f"status {job}")["state"]) == ([], "empty")
    lab.stop_agent("n1")
    assert lab.wait(lab.submit("true", ON_N1)) == ("COMPLETED", "0:0") and lab.leftovers()


def test_a_full_spool_or_scratch_leaves_the_job_alone_and_says_so(lab, loss):
    lab.finish(lab.submit("true", ON_N1))
    until(lambda: not lab.leftovers())
    lab.stop_agent("n1")
    lab.sh(
        f"mount -t tmpfs -o size=2m,mode=755 small {SPOOL}; mount -t tmpfs -o size=64k,mode=755 small {SCRATCH}", "n1"
    )
    lab.start_agent("n1")
    try:
        refused = lab.finish(lab.submit("true", ON_N1))
        assert refused["state"] == "rejected" and "spool of n1 is full" in refused["reason"]
        lab.configure("limits: {min_free_gb: 0.0002}")
        job = lab.submit(f"echo $TMPDIR; {LOOP} --operators 3000", ON_N1)
        status = lab.finish(job)
        assert lab.output(job) == "/tmp\n" + loss
        assert status["state"] in ("partial", "empty") and "spool" in status["ranks"][0]["reason"]
        until(lambda: not lab.leftovers())
    finally:
        lab.stop_agent("n1")
        lab.sh(f"umount -l {SPOOL} {SCRATCH}", "n1")


def test_a_user_s_backlog_is_bounded_and_blocks_nobody_else(lab, loss):
    lab.configure("limits: {spool_gb: 0.001}")
    lab.stop_agent("n1")
    waiting = lab.submit("cd $PROFAGENT_SPOOL/processes; mkdir p; head -c 2M /dev/zero >p/w.json", ON_N1)
    lab.wait(waiting)
    own, others = lab.submit(LOOP, ON_N1), lab.submit(LOOP, ON_N1, "bob")
    assert lab.wait(own) == lab.wait(others) == ("COMPLETED", "0:0") and lab.output(own) == loss
    lab.start_agent("n1")
    assert "too many of your traces wait" in lab.archived(own)["ranks"][0]["reason"]
    assert (lab.ask(f"report {own}")["budget"]["step_count"], lab.archived(others, "bob")["state"]) == (10, "complete")


@pytest.mark.parametrize("fault", ["site file", "missing interpreter", "hanging interpreter", "hanging task hook"])
def test_a_fault_of_ours_costs_no_job_and_no_node(lab, fault):
    lab.sh(f"printf '#!/bin/sh\\nexec /bin/sleep 500\\n' >{HOME}/hangs; chmod +x {HOME}/hangs")
    try:
        if fault == "site file":
            lab.path(SITE_FILE).write_text("archive: [")
        elif fault == "hanging task hook":
            lab.sh(f"cp --remove-destination {HOME}/hangs {HOOKS}/task-prolog")
        else:
            lab.install_hooks(f"--python {HOME}/{'hangs' if 'hanging' in fault else 'nowhere'} --root /srv/local")
            lab.sh(f"cp --remove-destination /srv/local{HOOKS}/prolog {HOOKS}/prolog")
        job = lab.submit("echo ${PYTHONPATH-fine}; scontrol update job=$SLURM_JOB_ID Comment=x; exit 4", ON_N1)
        assert (lab.wait(job), lab.output(job)) == (("FAILED", "4:0"), "fine\n")
        lab.configure()
        if fault in ("site file", "missing interpreter"):
            assert "last hook" in lab.sh("profagent doctor", "n1", check=False).stdout
    finally:
        lab.configure()
        lab.install_hooks()
        lab.finish(lab.submit("true", ON_N1))
