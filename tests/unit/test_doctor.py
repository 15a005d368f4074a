"""Faults of a site that the test cluster cannot have."""

import json
import os
import pwd

import pytest

from profagent._config import Site
from profagent._node.doctor import as_user, neighbours
from profagent._node.owner import Owner


def faults(checks):
    return [check.message for check in checks if check.state == "fault"]


@pytest.mark.parametrize(
    ("conf", "scratch", "hidden"),
    [
        ("BasePath=/srv/jobs", "/tmp/profagent", True),
        ("BasePath=/srv/jobs", "/tmpfiles/profagent", False),
        ("BasePath=/srv/jobs Dirs=/tmp,/var/tmp", "/var/tmp/profagent", True),
        ("NodeName=n[1-3] BasePath=/srv/jobs Dirs=/var/tmp", "/var/tmp/profagent", True),
        ("NodeName=n[3-4] BasePath=/srv/jobs Dirs=/var/tmp", "/var/tmp/profagent", False),
    ],
)
def test_a_scratch_that_job_container_hides_is_a_fault(tmp_path, conf, scratch, hidden):
    (tmp_path / "job_container.conf").write_text(conf + "\n")
    site = Site(archive="/srv/archive", spool="/srv/spool", scratch=scratch)
    found = faults(neighbours.private_folders(site, tmp_path / "slurm.conf", "n2"))
    assert [f"hides the scratch {scratch}" in message for message in found] == [True] * hidden


@pytest.mark.parametrize(("skew", "words"), [(0, None), (-61, "behind the archive's"), (61, "ahead of the archive's")])
def test_a_clock_that_differs_from_the_archive_s_is_a_fault(tmp_path, monkeypatch, skew, words):
    def skewed(*arguments, real=as_user.answer_of):
        trial = json.loads(real(*arguments))
        return json.dumps(trial | {"clock_ahead": trial["clock_ahead"] + skew})

    monkeypatch.setattr(as_user, "answer_of", skewed)
    site = Site(archive=str(tmp_path), spool="/srv/spool", scratch="/srv/scratch")
    checks = as_user.archive(site, Owner.of_account(pwd.getpwuid(os.geteuid())))
    found = faults(check for check in checks if check.name == "clock")
    assert [words in message for message in found] == [True] * bool(skew)
