"""What only an ordinary user can try: writing to the archive, and running a job."""

import json
import os
import pwd
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress

from ..._config import GB, Site
from ..._errors import Failure
from ..._text import size
from ..owner import Owner, answer_of
from .check import Check, fault, ok, remark

ARCHIVE_SECONDS = 20
JOB_SECONDS = 300
ARRIVAL_SECONDS = 30


def ordinary_user(name: str | None) -> Owner:
    try:
        if os.geteuid():
            return Owner.of_account(pwd.getpwuid(os.geteuid()))
        return Owner.of_account(pwd.getpwnam(name or os.environ.get("SUDO_USER") or "nobody"))
    except KeyError:
        raise Failure(f"there is no user {name or os.geteuid()!a}") from None


def archive(site: Site, owner: Owner) -> Check:
    top = site.archive.partition("{user}")[0]
    if top != site.archive and owner.name == "nobody":
        return remark("archive", "not checked: its path depends on the user", "give --user")
    try:
        answer_of(owner.start("try-archive", (site.archive, owner.name)), ARCHIVE_SECONDS)
    except OSError as error:
        fix = f"mount it, and run `install -d -m 1777 {top}`; all users must also be able to run {sys.executable}"
        return fault("archive", f"{owner.name} cannot write to it: {error}", fix)
    with suppress(OSError):  # It may be closed to root.
        if (free := shutil.disk_usage(top).free) < site.limits.min_free_gb * GB:
            return fault("archive", f"only {size(free)} free", "run `profagent prune`, or shorten retention")
    return ok("archive", f"{owner.name} can write to {site.archive}")


def tiny_job(owner: Owner) -> Check:
    """The job needs no torch: it shows that the hooks ran, the probe loaded, and the agent reached the archive."""

    def run(*command: str) -> bytes:
        return answer_of(owner.start_command(list(command), os.environ, stderr=subprocess.PIPE), JOB_SECONDS)

    script = shlex.join(["srun", sys.executable, "-c", "import sys; sys.exit('_profagent_probe' not in sys.modules)"])
    options = "--comment=profile:torch --job-name=profagent-doctor --time=2 --nodes=1 --chdir=/tmp --output=/dev/null"
    try:
        job = run("sbatch", "--parsable", "--wait", *options.split(), f"--wrap={script}").decode()
    except OSError as error:
        fix = "mend the faults above; give --user, SBATCH_PARTITION or SBATCH_ACCOUNT where the site needs them"
        return fault("test job", f"it was refused, or the probe did not load in it: {error}", fix)
    job, deadline = job.strip().partition(";")[0], time.monotonic() + ARRIVAL_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            status = json.loads(run(sys.executable, "-I", "-m", "profagent", "status", job, "--json"))
            if status["state"] == "empty" and status["ranks"]:
                return ok("test job", f"job {job} loaded the probe, and reached {status['path']}")
        time.sleep(1)
    return fault("test job", f"job {job} ran, and did not reach the archive", "run `profagent doctor` on its node")
