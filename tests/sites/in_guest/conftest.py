import os

import pytest

from sites.in_guest.site import Site


def pytest_runtest_logreport(report):
    """Under emulation the summary can be half an hour away."""
    if report.failed:
        print(f"\n{report.longreprtext}\n{report.capstdout}", flush=True)


@pytest.fixture(scope="session")
def cluster():
    if "PROFAGENT_TEST_WHEEL" not in os.environ:
        pytest.exit("These tests change the kernel's settings. Run them with: make test-sites ONLY=guest")
    site = Site()
    try:
        yield site.start()
    finally:
        site.close()


@pytest.fixture
def site(cluster):
    """After each test, whatever it did: no node is drained, and spool and scratch come back empty."""
    yield cluster
    try:
        cluster.sh("squeue -h -o %i | xargs -r scancel")
        cluster.until(cluster.is_idle, 30, "idle nodes")
        cluster.until(lambda: not cluster.leftovers(), 30, "empty spools and scratch")
    finally:
        cluster.configure()
        print(cluster.logs())
