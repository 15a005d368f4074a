"""The agent's unit, with all of its hardening, under a real systemd as one node's process 1."""

import os
import shlex
from pathlib import Path

import psutil
import pytest

from cluster.lab import HOME
from cluster.test_faults import ON_N1
from cluster.test_story import LOOP, check_archive
from support import need, until

UNITS = "/run/units"
# As in a container: it can change none of the kernel's settings, has a /dev of its own, and knows only our units.
BOOT = f"""set -e
    mount --make-rprivate /sys; mount --make-rprivate /dev
    umount -l /sys/fs/cgroup; mount -t cgroup2 lab /sys/fs/cgroup; mount -o remount,bind,ro /sys
    mount --bind -o ro /proc/sys /proc/sys
    mkdir /run/dev; mount -t tmpfs -o mode=755 lab /run/dev; cp -a /dev/null /dev/zero /dev/urandom /run/dev
    mount --move /run/dev /dev; rm -f /etc/hostname
    mount -t tmpfs -o mode=755 lab /var/lib
    mkdir {UNITS}; cd {UNITS}; cp {HOME}/prefix/lib/systemd/system/* .; echo [Unit] | tee basic.target sysinit.target
    export container=lab SYSTEMD_UNIT_PATH={UNITS} SYSTEMD_GENERATOR_PATH=/dev/null
    exec setpriv --bounding-set=-sys_boot,-sys_module,-sys_time /usr/lib/systemd/systemd --unit=basic.target
"""


@pytest.fixture
def systemctl(lab):
    """Moves n1 into a PID namespace whose process 1 is systemd."""
    need(lab.path("/usr/lib/systemd/systemd").exists(), "systemd")
    mounted = [Path(each.mountpoint) for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2"]
    if not mounted or not os.access(mounted[0], os.W_OK):
        pytest.skip("needs a writable cgroup2 hierarchy")
    group, holder = mounted[0] / f"profagent-lab-{os.getpid()}", lab.holders["n1"]
    lab.stop_agent("n1")
    lab.stop_daemon("n1")
    group.mkdir()
    try:
        enter = f"exec unshare -C -m -p -f --mount-proc --propagation slave sh -c {shlex.quote(BOOT)}"
        booted = lab.spawn(f"echo 0 >{group}/cgroup.procs; {enter}", "n1")
        until(lab.path("/run/systemd/private", "n1").exists, 30, "systemd")
        lab.holders["n1"] = lab.inner(lab.inner(booted)).pid
        lab.start_slurmd("n1")
        yield lambda words: lab.sh(f"systemctl {words}", "n1").stdout.strip()
    finally:
        (group / "cgroup.kill").write_text("1")
        until(lambda: "populated 0" in (group / "cgroup.events").read_text())
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)
        lab.holders["n1"] = holder
        lab.sh(f"rm -rf /run/systemd /run/dev {UNITS}; ! grep -q '^lab /sys/fs/cgroup ' /proc/mounts", "n1")
        lab.start_slurmd("n1")


def test_the_hardened_unit_ships_is_restarted_when_killed_prunes_and_sums_up(lab, systemctl):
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
    systemctl("start profagent-fleet@ada.timer profagent-fleet@ada.service")
    metrics = lab.sh("cat /var/lib/profagent-fleet/fleet.prom", "n1", user="bob").stdout
    assert "profagent_fleet_used_node_seconds{" in metrics and "profagent_fleet_period_seconds 2592000" in metrics
    until(lambda: not lab.leftovers())
