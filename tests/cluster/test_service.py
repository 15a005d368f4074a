"""The agent's unit, with all of its hardening, under a real systemd on one node."""

import os
import shutil
from pathlib import Path

import psutil
import pytest

from cluster.lab import HOME
from cluster.test_faults import ON_N1
from cluster.test_story import LOOP, check_archive
from support import need, until

MANAGER = "export XDG_RUNTIME_DIR=/run/manager HOME=/run/manager;"


@pytest.fixture
def systemctl(lab):
    """A user manager run by root applies the same sandbox as process 1 does, and boots nothing."""
    need(lab.path("/usr/lib/systemd/systemd").exists(), "systemd")
    mounted = [Path(each.mountpoint) for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2"]
    if not mounted or not os.access(mounted[0], os.W_OK):
        pytest.skip("needs a writable cgroup2 hierarchy")
    group = mounted[0] / f"profagent-lab-{os.getpid()}"
    lab.stop_agent("n1")
    group.mkdir()
    try:
        manager = lab.spawn(
            f"""{MANAGER} mkdir -p /run/systemd/system $HOME/.config/systemd/user; echo 0 >{group}/cgroup.procs
            ln -s $HOME/systemd/inaccessible /run/systemd; cp {HOME}/prefix/lib/systemd/system/* $HOME/.config/systemd/user
            exec unshare -C -m --propagation unchanged sh -c '
                mount --make-rprivate /sys && umount -l /sys/fs/cgroup
                mount -t cgroup2 lab /sys/fs/cgroup &&
                exec /usr/lib/systemd/systemd --user --unit=basic.target --log-target=null'""",
            "n1",
        )
        until(lab.path("/run/manager/systemd/private", "n1").exists, 30, "systemd")
        yield lambda words: lab.sh(f"{MANAGER} systemctl --user {words}", "n1").stdout.strip()
        lab.inner(manager).terminate()
        manager.wait(60)
    finally:
        (group / "cgroup.kill").write_text("1")
        until(lambda: "populated 0" in (group / "cgroup.events").read_text())
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)
        shutil.rmtree(lab.path("/run/manager", "n1"))
        lab.sh("rm -rf /run/systemd; ! grep -q '^lab /sys/fs/cgroup ' /proc/mounts", "n1")


def test_the_hardened_unit_ships_is_restarted_when_killed_and_prunes(lab, systemctl):
    systemctl("start profagent")
    first = systemctl("show -P MainPID profagent")
    job = lab.submit(LOOP, ON_N1)
    until(lambda: lab.path("/run/profagent/agent.n1.json", "n1").exists())
    confinement = lab.sh(f"cat /proc/{first}/status; nsenter -m -t {first} findmnt -no OPTIONS -T /usr", "n1").stdout
    assert "NoNewPrivs:\t1" in confinement and "Seccomp:\t2" in confinement and "\nro," in confinement
    systemctl("kill --signal=KILL profagent")
    assert len(check_archive(lab, lab.finish(job))) == 1
    assert systemctl("show -P NRestarts profagent") == "1"
    systemctl("start profagent-prune")
    assert systemctl("show -P Result profagent-prune") == "success"
    until(lambda: not lab.leftovers())
