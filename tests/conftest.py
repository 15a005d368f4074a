import os

import pytest
from hypothesis import HealthCheck, settings

from support import BIN

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_archive(tmp_path, monkeypatch):
    """No test sees the machine's own archive or site file."""
    site = tmp_path / "site.yaml"
    site.write_text(f"archive: {tmp_path}/archive\nspool: /var/spool/profagent\nscratch: /var/tmp/profagent\n")
    monkeypatch.setenv("PROFAGENT_ARCHIVE", str(tmp_path / "archive"))
    monkeypatch.setenv("PROFAGENT_CONFIG", str(site))
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def site(tmp_path):
    """Adds lines to the site file."""

    def add(text):
        with (tmp_path / "site.yaml").open("a") as file:
            file.write(text + "\n")

    return add
