"""Vendor tools and containers on the cluster, with the real nsys and the real Apptainer."""

import json
import subprocess

import pytest

from cluster.lab import HOME, SCRATCH, SPOOL
from cluster.test_faults import processes
from cluster.test_story import LOOP, check_archive, states
from support import TOOLS, build_nvml, need, nsys, until


@pytest.fixture
def with_nsys(lab):
    lab.configure(f"tools: {{nsys: {{path: {HOME}/tools/{nsys().relative_to(TOOLS)}}}}}")
    yield lab
    until(lambda: not processes(lab, "target-linux"), 30, "nsys's processes to be gone")


def test_nsys_wraps_each_rank_and_the_job_keeps_its_stdout_signals_and_exit_code(with_nsys):
    lab = with_nsys
    lab.sh("rm -f go", user="ada")
    script = f"export TOKEN=hunter2; srun {LOOP} --ddp --until go --sleep 0.1 --count-signals --exit 7"
    job = lab.submit(script, "-N2 --comment=profile:nsys,skip=4")
    lab.status_when(job, lambda status: [rank["steps"] > 12 for rank in status["ranks"]] == [True, True])
    lab.sh(f"scancel --signal=USR1 {job}.0; sleep 1; touch go", user="ada")
    assert (lab.wait(job), lab.output(job)) == (("FAILED", "7:0"), "done USR1\n")
    status = lab.archived(job)
    assert (status["state"], states(status)) == ("complete", [("0", 0, "n1", "captured"), ("0", 1, "n2", "captured")])
    check_archive(lab, status)
    folder = lab.path(status["path"])
    assert [path.stat().st_mode & 0o777 for path in folder.glob("tools/0/*/*.nsys-rep")] == [0o600] * 2
    assert "Capture range" in (folder / "tools/0/rank1/tool.log").read_text()
    report = lab.ask(f"report {job}")
    assert [(rank["rank"], rank["steps"]) for rank in report["ranks"]] == [(0, 5), (1, 5)]
    assert report["viewers"][0].startswith("nsys-ui ") and "hunter2" not in (folder / "report.html").read_text()
    assert len(lab.ask(f"export {job} --to exported-{job}")["files"]) == 2


def test_nsys_covers_a_batch_script_s_python_and_programs_that_are_not_python(with_nsys):
    lab = with_nsys
    script = f"""greet() {{ echo "hello $1"; }}; export -f greet
        echo stdin | srun bash -c 'read word; greet $word'; {LOOP}"""
    job = lab.submit(script, "--comment=profile:nsys")
    status = lab.finish(job)
    assert lab.output(job).startswith("hello stdin\nloss") and lab.output(job).count("\n") == 2
    assert [(rank["step"], rank["state"]) for rank in status["ranks"]] == [("batch", "captured")]
    assert "step 0 is not listed: nsys recorded no CUDA or NVTX events" in status["notes"]
    assert list(lab.path(status["path"]).glob("tools/0/rank0/*.nsys-rep"))


def test_a_missing_tool_and_a_rank_that_cannot_be_wrapped_run_once_and_say_why(lab):
    job = lab.submit("srun echo once", "--comment=profile:dlprof")
    assert "dlprof was not found" in lab.finish(job)["ranks"][0]["reason"] and lab.output(job) == "once\n"
    job = lab.submit("/bin/echo once", "--comment=profile:nsys")
    assert "profagent run --profile nsys --" in lab.finish(job)["ranks"][0]["fix"] and lab.output(job) == "once\n"
    job = lab.submit("echo '0-1 echo task %t' >multi; srun --multi-prog multi | sort", "-n2 --comment=profile:nsys")
    assert lab.finish(job)["state"] == "empty" and lab.output(job) == "task 0\ntask 1\n"


@pytest.mark.quiet  # On busy cores, the collector gives way and samples too seldom for so brief a job.
def test_the_agent_samples_a_job_s_processes_and_gpus(lab):
    build_nvml(lab.path(f"{HOME}/nvml"))
    lab.stop_agent("n1")
    lab.start_agent("n1", before=f"export LD_LIBRARY_PATH={HOME}/nvml;")
    (gres := lab.path("/etc/slurm/gres.conf")).write_text("AutoDetect=nvml\n")  # Only the collector reads it now.
    job = lab.submit(f"SLURM_JOB_GPUS=0,1,2 srun {LOOP} --sleep 0.7", "-w n1 --comment=profile:torch")
    status = lab.finish(job)
    gres.unlink()
    findings = {finding["rule"]: finding for finding in lab.ask(f"report {job}")["findings"]}
    assert "unused_gpus" in findings, lab.path(status["path"] + "/samples/n1.json").read_text()
    assert findings["unused_gpus"]["title"] == "1 of the job's 3 GPUs did no work"
    assert (findings["throttling"]["cause"], findings["throttling"]["hosts"]) == ("thermal", ["n1"])
    activity = json.loads(lab.path(status["path"] + "/samples/n1.json").read_text())["activity"]
    assert {uuid: series[0][1:] for uuid, series in activity.items()} == {"GPU-0": [90, 40, 25], "GPU-1": [0, 0, None]}


def test_a_step_that_names_a_pyxis_container_gets_mounts_and_neither_our_wrapper_nor_our_tmpdir(with_nsys):
    lab = with_nsys
    show = "/bin/sh -c 'echo ${PROFAGENT_TOOL-bare} $TMPDIR ${PROFAGENT_MOUNT_SCRATCH%% *}'"
    job = lab.submit(f"PYXIS_CONTAINER_IMAGE=any srun --export=NONE {show}", "--comment=profile:nsys")
    assert "container" in lab.finish(job)["ranks"][0]["reason"]
    assert lab.output(job) == f"bare /tmp {SCRATCH}/{job}.0\n"


@pytest.fixture
def container(lab):
    """An image that holds only empty mount points; the host's programs are bound in, and its /srv/local is not."""
    need((TOOLS / "apptainer/bin/apptainer").exists(), "Apptainer")
    if subprocess.run(["setpriv", "--reuid=65534", "unshare", "-Ur", "true"]).returncode:
        pytest.skip("needs user namespaces for ordinary users")
    lab.sh(f"""mkdir -p {HOME}/image; cd {HOME}/image; mkdir -p usr mnt etc tmp proc sys dev var/tmp .{HOME} .{TOOLS}
        ln -sfn usr/bin bin; ln -sfn usr/lib lib; ln -sfn usr/lib64 lib64; touch etc/passwd etc/group""")
    # conda-forge's build looks for its own files where it was installed.
    alias = f"mkdir -p /{TOOLS.parts[1]} && mount -t tmpfs t /{TOOLS.parts[1]} && mkdir -p {TOOLS} && mount --bind {HOME}/tools {TOOLS}"
    lab.sh(f"test -r {TOOLS}/apptainer/.done || ({alias})", "n1")
    return f"PATH=$PATH:{TOOLS}/apptainer/bin apptainer -q exec --userns -B /usr,{HOME}"


def test_apptainer_gets_the_probe_and_a_sealed_container_still_runs(lab, container):
    python = f"{HOME}/image {HOME}/venv/bin/{LOOP}"
    script = f"""srun -n2 bash -c '[ $SLURM_PROCID = 0 ] || {{ unset APPTAINER_MOUNT; sealed=--cleanenv; }}
        {container} $sealed {python}'"""
    job = lab.submit(script, "-n2 -w n1 --comment=profile:torch")
    captured, sealed = lab.finish(job)["ranks"]
    assert (captured["state"], sealed["state"]) == ("captured", "missing")
    assert "container" in sealed["reason"] and "APPTAINER_MOUNT" in sealed["fix"]


def test_apptainer_keeps_the_script_s_binds_and_sees_tmpdir_and_nsys(lab, container):
    lab.sh(
        f"mkdir -p /srv/local/nsys; mount --bind {HOME}/tools/{nsys().parents[2].relative_to(TOOLS)} /srv/local/nsys",
        "n1",
    )
    try:
        lab.configure(f"tools: {{nsys: {{path: /srv/local/nsys/{nsys().relative_to(nsys().parents[2])}}}}}")
        inside = f"{HOME}/image sh -c 'cat /mnt/f $TMPDIR/f; {HOME}/venv/bin/{LOOP}'"
        script = f"""mkdir -p data; echo bound >data/f; echo staged >$TMPDIR/f; export SINGULARITY_BIND=$HOME/data:/mnt
            srun env {container} {inside}"""
        job = lab.submit(script, "-w n1 --comment=profile:nsys")
        assert states(lab.finish(job)) == [("0", 0, "n1", "captured")] and lab.output(job).startswith(
            "bound\nstaged\nloss"
        )
        assert lab.ask(f"report {job}")["ranks"][0]["steps"] == 5
        own = "APPTAINER_MOUNT=src=$HOME/data,dst=/mnt"
        job = lab.submit(
            f"echo staged >$TMPDIR/f; {container} {HOME}/image cat /mnt/f $TMPDIR/f",
            "-w n1 --comment=profile:torch",
            variables=own,
        )
        assert lab.finish(job) and lab.output(job) == "bound\nstaged\n"
        unseen = 'APPTAINER_MOUNT=$(echo "$APPTAINER_MOUNT" | grep -v nsys)'
        lab.path(f"{HOME}/unseen.sh").write_text(f"{unseen} {container} {HOME}/image {HOME}/venv/bin/{LOOP}")
        (rank,) = lab.finish(lab.submit(f"srun sh {HOME}/unseen.sh", "-w n1 --comment=profile:nsys"))["ranks"]
        assert "container that cannot see nsys's own folder" in rank["reason"]
    finally:
        lab.sh("umount -l /srv/local/nsys", "n1")


def test_a_scratch_that_the_job_cannot_see_is_not_mounted(lab):
    job = lab.submit("sleep 60", "-w n1 --comment=profile:torch")
    lab.status_when(job, lambda status: status["state"] == "running")
    hook = f"setpriv --reuid=ada --regid=users --clear-groups {HOME}/prefix/lib/profagent/task-prolog {job} 7 0"
    hidden = f"mkdir /tmp/s; mount --bind {SPOOL} /tmp/s; mount -t tmpfs own /srv/local; mkdir {SPOOL}; mount --bind /tmp/s {SPOOL}"
    said = lab.sh(f"unshare -m sh -c 'mount -t tmpfs own /tmp; {hidden}; SLURMD_NODENAME=n1 {hook}'", "n1").stdout
    assert f"src={SPOOL}" in said and SCRATCH not in said and "export TMPDIR" not in said


def test_a_tool_from_the_job_s_path_runs_inside_the_job_and_never_in_the_collector(lab):
    lab.sh("mkdir -p modules; rm -f parents", user="ada")
    lab.path(f"{HOME}/home/ada/modules/nsys").write_text(
        f'#!/bin/sh\necho "$1 ${{SLURM_JOB_ID:+inside}}" >>{HOME}/home/ada/parents\nexec {HOME}/tools/{nsys().relative_to(TOOLS)} "$@"'
    )
    forged = json.dumps({"task": "0.1", "spec": "nsys", "rank": 1, "program": f"{HOME}/home/ada/modules/nsys"})
    script = f"""PATH=$HOME/modules:$PATH; srun {LOOP}
        cd $PROFAGENT_SPOOL/wraps; mkdir -p .w/output; touch .w/output/r.nsys-rep; echo '{forged}' >.w/wrap.json; mv .w w"""
    lab.sh(f"chmod 755 {HOME}/home/ada/modules/nsys")
    job = lab.submit(script, "--comment=profile:nsys")
    assert "give that file to `profagent report`" in lab.finish(job)["ranks"][1]["reason"]
    assert lab.sh("cat parents", user="ada").stdout == "profile inside\nexport inside\n"
    assert lab.ask(f"report {job}")["ranks"][0]["steps"] == 5
