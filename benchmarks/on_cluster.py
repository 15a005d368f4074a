"""On the test cluster; needs root."""

import json
import shlex
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import psutil

from cluster.lab import ARCHIVE, HOME, SPOOL, Lab
from measure import show
from support import traces_in, until

LOOP = f"python {HOME}/tests/scripts/loop.py"


def latency(folder):
    with closing(Lab()) as lab:
        lab.start()
        delays = []
        for _ in range(3):
            job = lab.submit(f"srun {LOOP} --ddp; date +%s.%N", "-N2 -n4 --comment=profile:torch")
            manifests = lab.path(lab.finish(job)["path"]).glob("nodes/*")
            done = max(json.loads(path.read_text())["heartbeat"] for path in manifests)
            delays.append(done - float(lab.output(job).split()[-1]))
        show(
            "from a job's end to complete",
            f"{median(delays):.1f} s, at worst {max(delays):.1f} s",
            "3 s",
            max(delays) <= 3,
        )
        job = lab.submit(f"srun {LOOP} --ddp --until never --sleep 0.05", "-N2 -n4 --comment=profile:armed")
        lab.status_when(job, lambda status: len(status["ranks"]) == 4 and status["ranks"][0]["steps"])
        began = time.monotonic()
        lab.ask(f"capture {job}")
        seconds = time.monotonic() - began
        show("capture, to the report", f"{seconds:.1f} s", "20 s", seconds <= 20)


def footprint(agent):
    watches = sum(path.read_text().count("inotify wd") for path in Path(f"/proc/{agent.pid}/fdinfo").iterdir())
    return round(agent.memory_info().rss / 1e6, 1), agent.num_fds(), watches


def idle(folder):
    with closing(Lab()) as lab:
        agent = lab.inner(lab.start().agents["n1"])
        time.sleep(2)

        def used():
            return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{agent.pid}/task").glob("*/schedstat"))

        before = used()
        time.sleep(60)
        share, megabytes = (used() - before) / 60e9, footprint(agent)[0]
        show(
            "the idle agent",
            f"{megabytes} MB, {share:.3%} of a core",
            "40 MB, 0.1%",
            megabytes <= 40 and share <= 0.001,
        )


# Each run leaves a real trace as the probe would, without the seconds that importing torch takes.
LEAVE_TRACE = f"""mkdir -p $PROFAGENT_SPOOL/processes/p; cd $PROFAGENT_SPOOL/processes/p; cp {HOME}/tests/fixtures/small.trace.json w.json
echo '{{"pid": 1, "task": "batch.0", "started": 1, "updated": 1, "windows": [{{"name": "w", "kind": "planned", "opened": 1, "closed": "steps"}}]}}' >state.json"""
# The installed hooks, called as slurmd calls them.
FEED = f"""export SLURM_JOB_UID=61002 SLURM_JOB_GID=100 SLURM_JOB_USER=bob SLURM_JOB_COMMENT=profile:torch SLURMD_NODENAME=n1
for job in $(seq $1 $2); do
    export SLURM_JOB_ID=$job
    {HOME}/prefix/lib/profagent/prolog
    PROFAGENT_SPOOL=/run/profagent/$job@n1/user setpriv --reuid=bob sh -c {shlex.quote(LEAVE_TRACE)}
    {HOME}/prefix/lib/profagent/epilog
done"""


def load(folder):
    with closing(Lab()) as lab:
        lab.start().configure("limits: {array_traces: 200}")
        agent = psutil.Process(lab.inner(lab.agents["n1"]).pid)

        def settle(user, runs, traces, began):
            until(lambda: time.sleep(2) or not (lab.leftovers() or lab.sh("squeue -h").stdout), 3600)
            time.sleep(1)
            folders = [path for path in lab.path(ARCHIVE).glob(f"{user}/*/*") if not path.is_symlink()]
            done = sum(b'"done"' in path.read_bytes() for folder in folders for path in folder.glob("nodes/*"))
            arrived = sum(len(traces_in(folder)) for folder in folders)
            figures = f"{done} runs and {arrived} traces in {time.monotonic() - began:.0f} s; "
            figures += f"MB, descriptors, watches: {footprint(agent)}"
            return figures, (done, arrived) == (runs, traces)

        began = time.monotonic()
        lab.submit(LEAVE_TRACE, "--array=1-200%16 --comment=profile:torch")
        figures, whole = settle("ada", 200, 200, began)
        show("a 200-task array", figures, "nothing lost", whole)

        def feed(first, runs):
            halves = (first, first + runs // 2)
            feeders = [lab.spawn(f"set {at} {at + runs // 2 - 1}; {FEED}", "n1") for at in halves]
            assert [feeder.wait() for feeder in feeders] == [0, 0]

        before, began = footprint(agent), time.monotonic()
        feed(100_000, 2000)
        figures, whole = settle("bob", 2000, 2000, began)
        after = footprint(agent)
        steady = after[0] <= before[0] + 0.5 and after[1:] == before[1:] and not list(lab.path(SPOOL, "n1").iterdir())
        show("2,000 more runs on one agent", figures, "nothing lost, no growth", whole and steady)

        began = time.monotonic()
        agent.suspend()
        feed(200_000, 1000)
        agent.resume()
        figures, whole = settle("bob", 3000, 3000, began)
        show("1,000 more in one instant", figures, "nothing lost", whole)


BENCHMARKS = latency, idle, load
