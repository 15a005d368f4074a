"""Simulated GPUs as Slurm's gres, two to a node."""

import pytest

import clockwork
from cluster.lab import HOME, NODES, SLURM_CONF
from support import TOOLS, need, until

pytestmark = pytest.mark.quiet

JOB = f"{HOME}/tools/cuda/bin/python {HOME}/tests/scripts/ddp_on_gpus.py"
NOTIFY = """notify: [sh, -c, 'echo $PROFAGENT_CAUSE $PROFAGENT_LOST_GPU_HOURS >>~/gpu-mail']
notify_above: {percent: 30}"""


@pytest.fixture
def gpus(lab, reconfigure, monkeypatch):
    """The shell line that puts a task on its node's devices."""
    need(clockwork.simulated(), clockwork.WANTED)
    libraries = f"{HOME}/tools/{clockwork.build().relative_to(TOOLS.resolve())}"
    switches = clockwork.switches(libraries, f"{HOME}/clockwork")
    lab.sh(f"install -d -m 1777 {HOME}/clockwork; cd {HOME}/clockwork; mknod gpu0 c 1 3; mknod gpu1 c 1 5")
    lab.path("/etc/slurm/gres.conf").write_text(f"Name=gpu Type=h100 File={HOME}/clockwork/gpu[0-1]\n")
    lab.sh(
        f"mkdir /etc/clockwork; cd /etc/clockwork; echo 2 >CLOCKWORK_DEVICES; echo {HOME}/clockwork >CLOCKWORK_FOLDER"
    )
    for node in NODES:
        lab.stop_agent(node)
        lab.start_agent(node, before=f"export LD_LIBRARY_PATH={libraries}; ")
    with monkeypatch.context() as patch:
        patch.setattr(lab, "slurm_conf", "GresTypes=gpu" + SLURM_CONF.replace("CPUs=16", "Gres=gpu:h100:2 CPUs=16"))
        reconfigure(lab.lines["slurm_conf"], lab.lines["plugstack_conf"])
    yield "env " + " ".join(f"{name}={value}" for name, value in switches.items())
    for node in NODES:
        lab.stop_agent(node)
    lab.sh(f"rm -r /etc/clockwork /etc/slurm/gres.conf {HOME}/clockwork")


def run(lab, gpus, arguments, request, tasks_per_node=2):
    options = f"-N2 --ntasks-per-node={tasks_per_node} --gres=gpu:2 --comment=profile:{request}"
    job = lab.submit(f"srun {gpus} {JOB} {arguments}", options)
    lab.finish(job)
    report = lab.ask(f"report {job}")
    findings = [each for each in report["findings"] if each["rule"] not in ("start_up", "after_last_step")]
    return job, report, findings


def test_the_slow_rank_of_a_job_on_two_nodes_is_named_and_a_healthy_job_raises_no_alarm(lab, gpus):
    job, report, (first, *_) = run(lab, gpus, "60 3", "torch")
    assert (first["rule"], first["ranks"], first["hosts"]) == ("straggler", [3], ["n2"])
    assert first["where"]["text"] == "time.sleep(0.1)"
    assert report["mean_step_ms"] == pytest.approx(1000 * float(lab.output(job)), rel=0.1)
    assert first["gpu_hours"] == pytest.approx(4 * 60 * 0.1 / 3600, rel=0.2)
    for steps, request in (("120", "torch"), ("60", "armed")):
        assert run(lab, gpus, steps, request)[2] == []


def test_gpus_that_did_no_work_are_a_loss_in_the_fleet_and_in_the_mail(lab, gpus):
    lab.configure(NOTIFY)
    job, _, (first, *_) = run(lab, gpus, "120", "armed", tasks_per_node=1)
    assert first["title"] == "2 of the job's 4 GPUs did no work"
    (row,) = (each for each in lab.ask("fleet --days 1", "root")["jobs"] if each["job"] == job)
    assert row["gpu_hours"] == pytest.approx(first["gpu_hours"], rel=0.1)
    cause, hours = until(lambda: lab.sh("cat gpu-mail", user="ada", check=False).stdout).split()
    assert cause == "allocation" and float(hours) == pytest.approx(row["gpu_hours"], rel=0.5)
