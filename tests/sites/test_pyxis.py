"""With the real pyxis and enroot, which no distribution packages."""

import os
import re
import shutil

import pytest

from cluster.lab import HOME, NODES
from cluster.test_admin import faults, recipe
from cluster.test_story import LOOP, check_archive, states

INSTALLED = os.environ.get("PROFAGENT_TEST_PYXIS")
IMAGE = f"--container-image={HOME}/image.sqsh --container-mounts=/usr,{HOME}/venv,{HOME}/libs,{HOME}/tests"
TRAIN = f"{HOME}/venv/bin/{LOOP} --sleep 0.2"


@pytest.fixture
def pyxis(lab, reconfigure):
    """The image holds only mount points. The host's programs are bound in; the hooks, spool and scratch are not."""
    if not INSTALLED:
        pytest.skip(
            "needs pyxis and enroot, which have no package: name a /usr/local with them in PROFAGENT_TEST_PYXIS"
        )
    shutil.copytree(INSTALLED, lab.path(f"{HOME}/local"), dirs_exist_ok=True)
    lab.sh(f"""set -e; cd {HOME}; mkdir -p squashed-image/etc /etc/enroot/mounts.d; cd squashed-image
        ln -sfn usr/bin bin; ln -sfn usr/lib lib; ln -sfn usr/lib64 lib64; cp /etc/passwd /etc/group etc
        mksquashfs . ../image.sqsh -noappend -quiet
        echo PYTHONPATH=/image >etc/environment; mksquashfs . ../image-with-path.sqsh -noappend -quiet; rm etc/environment
        cd {HOME}/local; ln -sfn /etc/enroot/mounts.d/60-profagent.fstab etc/enroot/mounts.d
        printf 'ENROOT_%s_PATH /tmp/enroot-$(id -u)/%s\\n' RUNTIME run DATA data >etc/enroot/enroot.conf""")
    for node in NODES:
        lab.sh(f"mount --bind {HOME}/local /usr/local; ln -s /usr/local/bin/enroot* {HOME}/venv/bin || true", node)
    reconfigure(
        lab.lines["slurm_conf"], [*lab.lines["plugstack_conf"], f"required {HOME}/local/lib/slurm/spank_pyxis.so"]
    )
    yield lab
    for node in NODES:
        lab.sh("umount -l /usr/local; rm -rf /etc/enroot/mounts.d/60-profagent.fstab", node)


def test_pyxis_containers_run_without_our_mounts_and_are_profiled_with_them(pyxis):
    lab = pyxis
    loss = lab.sh(f"srun {IMAGE} {TRAIN}", user="ada").stdout
    assert faults(lab) == {}

    job = lab.submit(f"srun {IMAGE} {TRAIN}")
    (rank,) = lab.finish(job)["ranks"]
    assert (lab.output(job), rank["state"]) == (loss, "missing") and "enroot mounts" in rank["fix"]
    assert lab.output(job, "err").count("\n") == 1

    lab.sh(recipe("Containers"))
    assert (
        lab.sh(f"srun {IMAGE} sh -c 'ls /srv; env | grep -e PROFAGENT -e PYXIS_CON; true'", user="ada").stdout
        == "lab\n"
    )
    script = f"srun {IMAGE} sh -c 'touch $JOBSCRATCH/seen && {TRAIN} --ddp'"
    job = lab.submit(script, "-N2 --ntasks-per-node=2 --comment=profile:torch")
    status = lab.finish(job)
    assert states(status) == [("0", rank, NODES[rank // 2], "captured") for rank in range(4)]
    assert len(check_archive(lab, status)) == 4

    with_path = IMAGE.replace("image.sqsh", "image-with-path.sqsh")
    job = lab.submit(f"srun {with_path} {TRAIN}")
    fix = re.search(r"PYTHONPATH=\S+", lab.finish(job)["ranks"][0]["fix"])[0]
    assert lab.finish(lab.submit(f"srun {with_path} sh -c '{fix} {TRAIN}'"))["state"] == "complete"
    assert lab.finish(lab.submit(TRAIN, f"{IMAGE} --comment=profile:torch"))["state"] == "complete"

    job = lab.submit(f"srun --export=NONE {IMAGE} {TRAIN}", "--comment=profile:nsys")
    assert "in a container" in lab.finish(job)["ranks"][0]["reason"] and lab.output(job) == loss
