"""The admin's guide, in a clean root of another Debian release: so also the main story on a second Slurm."""

import json
import re
import subprocess
import sys

import pytest

from cluster.lab import HOME, NODES, SITE_FILE, Lab, copy_of_sources, why_not
from cluster.test_story import LOOP, check_archive, states
from support import ROOT, TOOLS, need, nsys, until

GUIDE = (ROOT / "docs/admin.md").read_text()


@pytest.fixture(params=[root.name for root in TOOLS.glob("debian-*[a-z]") if root.suffix != ".part"] or [None])
def clean(request, tmp_path):
    need(why_not() is None, why_not())
    need(request.param and (TOOLS / "python/.done").exists(), "a Debian root and a portable Python in .tools")
    lab = Lab(TOOLS / request.param)
    try:
        # The cluster has no network, so the build gets its wheels from here.
        version = lab.sh("/usr/bin/python3 -V").stdout.split()[1]
        wanted = re.findall(
            r'"(.*)"', re.search(r"\ndependencies = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.S)[1]
        )
        download = [
            "download",
            "-q",
            "--only-binary=:all:",
            "--python-version",
            version,
            "-d",
            tmp_path / "source/wheels",
        ]
        copy_of_sources(tmp_path / "source")
        subprocess.run([sys.executable, "-m", "pip", *download, "setuptools", *wanted], check=True)
        subprocess.run(["cp", "-a", tmp_path / "source", lab.path(HOME)], check=True)
        yield lab
        print(lab.logs())
    finally:
        lab.close()


def runs_unprofiled(lab):
    done = lab.sh("srun -N2 --comment=profile:torch sh -c 'echo ${PROFAGENT_SPEC-no}'", user="ada")
    return (done.stdout, done.stderr) == ("no\nno\n", "") and until(lab.is_idle)


def test_the_packages_install_profile_upgrade_and_leave(clean):
    lab = clean
    lab.sh(f"cd {HOME}/source; export PIP_NO_INDEX=1 PIP_FIND_LINKS=$PWD/wheels; packaging/build.sh deb rpm")
    lab.sh(f"rm {SITE_FILE}; dpkg -i {HOME}/source/dist/*.deb")
    lab.configure(f"tools: {{nsys: {{path: {HOME}/tools/{nsys().relative_to(TOOLS)}}}}}")
    slurm_conf, plugstack_conf = (
        re.findall(rf"^(?:{start})\S+profagent/\S+$", GUIDE, re.M)[:2] for start in ("Prolog=|Epilog=", "optional ")
    )
    lab.start_slurm(slurm_conf, plugstack_conf[:1])
    for node in NODES:
        lab.start_agent(node)
    checks = json.loads(lab.sh("profagent doctor --submit --user ada --json", "n1").stdout)["checks"]
    assert checks[-1]["state"] == "ok"
    lab.sh("cd /usr/lib; test -s profagent/grafana-dashboard.json -a -s systemd/system/profagent-fleet@.timer")
    assert "capture" in lab.sh("zcat /usr/share/man/man1/profagent.1.gz").stdout
    assert (
        "status" in lab.sh("_PROFAGENT_COMPLETE=bash_complete COMP_WORDS='profagent sta' COMP_CWORD=1 profagent").stdout
    )

    job = lab.submit(f"srun {LOOP} --ddp --until go --sleep 0.05", "-N2 -n4 --comment=profile:torch")
    lab.status_when(job, lambda status: len(status["ranks"]) == 4 and status["ranks"][0]["steps"])
    lab.sh(f"""cd {HOME}; dpkg-deb -R source/dist/*.deb next; sed -i 's/^Version: .*/&+1/' next/DEBIAN/control
        dpkg-deb -Znone -b next next.deb; dpkg -i next.deb; grep -q nsys {SITE_FILE}""")
    for node in NODES:
        lab.stop_agent(node)
        lab.start_agent(node)
    lab.sh("touch go", user="ada")
    status = lab.finish(job)
    assert (status["state"], len(status["ranks"])) == ("complete", 4) and len(check_archive(lab, status)) >= 4

    job = lab.submit(f"echo '0 {LOOP} --exit 0' >multi; srun --multi-prog multi", "-w n2 --comment=profile:nsys")
    assert states(lab.finish(job)) == [("0", 0, "n2", "captured")] and lab.output(job).count("\n") == 1
    until(lambda: not lab.leftovers())

    for node in NODES:
        lab.stop_agent(node)
    lab.sh("dpkg --purge profagent; test ! -e /usr/bin/profagent")
    assert runs_unprofiled(lab)

    lab.sh(f"rpm -i --nodeps {HOME}/source/dist/*/*.rpm")
    lab.configure()
    lab.start_agent("n1")
    assert lab.finish(lab.submit(f"srun {LOOP}", "-w n1 --comment=profile:torch"))["state"] == "complete"
    lab.stop_agent("n1")
    lab.sh("rpm -e profagent; test ! -e /usr/bin/profagent")
    assert runs_unprofiled(lab)
