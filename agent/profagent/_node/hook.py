"""The prolog and epilog of a job that may have asked for profiling: `python -m profagent._node.hook prolog WRAPPER`."""

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from .. import _config, _layout, _request, _slurm, _slurm_files
from .._config import GB, Site
from .._errors import Failure
from .._files import PRIVATE, write_json
from .._spool.assignment import Assignment, JobRecord
from . import spools
from .owner import Owner, answer_of
from .spools import make_roots_folder

PREPARE_SECONDS = 10


def _link_tmp_nvidia(scratch: Path) -> None:
    shared = scratch / "nvidia"
    make_roots_folder(shared, 0o1777)
    # nsys opens its folder to all only if it makes it itself, and then without the sticky bit.
    with suppress(Failure):
        make_roots_folder(shared / "nsight_systems", 0o1777)
    with suppress(FileExistsError):
        _layout.TMP_NVIDIA.symlink_to(shared)


def _wanted(site: Site, environment: dict[str, str]) -> tuple[str, bool] | None:
    """The request's text, and whether it is the site's policy rather than the user's."""
    spec = environment.get("SPANK_PROFAGENT")
    spec = _request.find_spec(environment.get("SLURM_JOB_COMMENT", "")) if spec is None else spec
    if spec is not None:
        return None if spec.lower().removeprefix("profile:").partition(",")[0] == _request.OFF else (spec, False)
    for rule in site.policy:
        if (
            rule.partition == environment.get("SLURM_JOB_PARTITION")
            and int(environment["SLURM_JOB_ID"]) % 100 < rule.percent
        ):
            return rule.request, True
    return None


def _refusal(site: Site, record: JobRecord) -> str | None:
    checks = (
        ("user", record.user, site.allow.users),
        ("account", record.account, site.allow.accounts),
        ("partition", record.partition, site.allow.partitions),
    )
    for what, value, allowed in checks:
        if allowed is not None and value not in map(str, allowed):
            return f"the site does not allow profiling for {what} {value!a}; ask your admin"
    if shutil.disk_usage(site.spool).free < site.limits.min_free_gb * GB:
        return f"the spool of {record.node} is full; ask your admin to run `profagent doctor` there"
    return None


def _record(environment: dict[str, str], spec: str, by_policy: bool) -> JobRecord:
    get = environment.get
    job, uid, gid = (int(environment[f"SLURM_JOB_{name}"]) for name in ("ID", "UID", "GID"))
    user, node = get("SLURM_JOB_USER") or _layout.user_name(uid), environment["SLURMD_NODENAME"]
    leader = int(get("SLURM_HET_JOB_ID") or 0)
    tmp = os.stat("/tmp")
    return JobRecord(
        cluster=get("SLURM_CLUSTER_NAME", "cluster"),
        job=str(job),
        attempt=int(get("SLURM_JOB_RESTART_COUNT") or get("SLURM_RESTART_COUNT") or 0),
        node=node,
        part=node,
        token=os.urandom(4).hex(),
        started=time.time(),
        user=user,
        uid=uid,
        gid=gid,
        groups=os.getgrouplist(user, gid),
        spec=os.fsencode(spec)[: _request.MAX_LENGTH + 1],
        by_policy=by_policy,
        nodelist=get("SLURM_JOB_NODELIST") or get("SLURM_NODELIST", ""),
        slurm_start=get("SLURM_JOB_START_TIME", ""),
        planned_end=_slurm.planned_end(environment),
        partition=get("SLURM_JOB_PARTITION", ""),
        account=get("SLURM_JOB_ACCOUNT", ""),
        alias=f"{leader}+{job - leader}" if 0 < leader <= job else "",
        gpus=get("SLURM_JOB_GPUS", ""),
        host_tmp=f"{tmp.st_dev}:{tmp.st_ino}",
        slurm_conf=get("SLURM_CONF", "/etc/slurm/slurm.conf"),
    )


def _give(folder: Path, record: JobRecord) -> None:
    folder.mkdir(0o700)
    os.chown(folder, record.uid, record.gid, follow_symlinks=False)


def _make_scratch(site: Site, record: JobRecord) -> str:
    """The same path on every node, since a batch script hands its own to the others. Empty where the disk is full."""
    root = Path(site.scratch)
    try:
        make_roots_folder(root, 0o755)
        _link_tmp_nvidia(root)
        if shutil.disk_usage(root).free < site.limits.min_free_gb * GB:
            return ""
        folder = root / f"{record.job}.{record.attempt}"
        if os.path.lexists(folder):
            folder = root / f"{record.job}.{record.token}"
        _give(folder, record)
    except (OSError, Failure) as error:
        print(f"no scratch for job {record.job}: {error}", file=sys.stderr)
        return ""
    return str(folder)


def _link_tmpdir(record: JobRecord) -> None:
    """`sbcast` and `srun --chdir` use the first node's TMPDIR on the others, before any task has run there."""
    several_nodes = len(_slurm.expand_hosts(record.nodelist)) != 1
    if record.by_policy or record.alias:  # The components of a heterogeneous job have ids of their own.
        return
    # Slurm can skip a prolog on a quick requeue.
    if several_nodes and (
        record.attempt or not _slurm_files.every_prolog_runs_first(_slurm_files.prolog_flags(Path(record.slurm_conf)))
    ):
        return
    link, target = _layout.tmpdir_link(record.job, record.attempt), spools.tmpdir_target(record)
    make_roots_folder(link.parent, 0o755)
    link.unlink(missing_ok=True)
    link.symlink_to(target)
    record.tmpdir, record.moves_tmpdir = str(link), bool(record.scratch)


def record_job(site: Site, environment: dict[str, str], wrapper: str, *, unused: bool) -> None:
    """`unused` is for an epilog whose prolog never ran: the run must hear that this node has nothing."""
    wanted = _wanted(site, environment)
    if wanted is None:
        return
    make_roots_folder(Path(site.spool), 0o755)
    record = _record(environment, *wanted)
    record.refusal, record.unused = _refusal(site, record), unused
    if record.refusal and record.by_policy:
        return
    spool = spools.of_record(site.spool, record)
    spool.path.mkdir(0o711)
    try:
        _give(spool.owned, record)
        if not unused:
            # The link is made before the record, because the agent treats a recorded run without a link as ended.
            live_link = _layout.live_link(record.job, record.node)
            live_link.unlink(missing_ok=True)
            live_link.symlink_to(spool.path)
            record.scratch = "" if record.refusal else _make_scratch(site, record)
            _link_tmpdir(record)
            if site.timing.epilog_wait:
                spool.epilog_wait.write_text(f"{site.timing.epilog_wait}\n")
        write_json(spool.record, record, PRIVATE)
    except OSError:
        for folder in filter(None, (record.scratch, str(spool.owned))):
            with suppress(OSError):
                os.rmdir(folder)
        raise
    if not unused:
        assignment = Assignment(record, site, str(spool.owned), wrapper)
        answer_of(Owner.of_job(record).start("prepare", assignment), PREPARE_SECONDS)


def main() -> None:
    os.umask(0o022)
    try:
        record_job(_config.load(), dict(os.environ), sys.argv[2], unused=sys.argv[1] == "epilog")
    except (Failure, OSError) as error:
        sys.exit(f"{sys.argv[1]} of job {os.environ.get('SLURM_JOB_ID')}: {error}")


if __name__ == "__main__":
    main()
