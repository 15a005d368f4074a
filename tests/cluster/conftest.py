import os

import pytest

from cluster import lab as labs
from support import need, until


@pytest.fixture(scope="session")
def cluster():
    need(labs.why_not() is None, labs.why_not())
    lab = labs.Lab(os.environ.get("PROFAGENT_TEST_ROOT"))
    try:
        yield lab.start()
    finally:
        lab.close()


@pytest.fixture
def lab(cluster):
    """After each test, whatever it did: no node is drained, and spool and scratch come back empty."""
    yield cluster
    try:
        cluster.sh("squeue -h -o %i | xargs -r scancel; rm -f /etc/profagent/disabled")
        cluster.configure()
        for node in set(labs.NODES) - set(cluster.agents):
            cluster.start_agent(node)
        until(cluster.is_idle, 60, "idle nodes")
        until(lambda: not cluster.leftovers(), 90, "empty spools and scratch")
    finally:
        print(cluster.logs())


@pytest.fixture
def reconfigure(lab):
    """Restarts Slurm with other lines, and afterwards with profagent's own again."""
    yield lab.start_slurm
    lab.sh("squeue -h -o %i | xargs -r scancel")
    until(lambda: not lab.sh("squeue -h").stdout)
    lab.install_hooks()
    lab.start_slurm(lab.lines["slurm_conf"], lab.lines["plugstack_conf"])
