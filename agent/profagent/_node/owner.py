"""Starts a child with a user's ids and groups, and a clean environment."""

import os
import pwd
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from .._spool.assignment import JobRecord


@dataclass(frozen=True)
class Owner:
    name: str
    uid: int
    gid: int
    groups: list[int]

    @classmethod
    def of_job(cls, record: JobRecord) -> "Owner":
        return cls(record.user, record.uid, record.gid, record.groups)

    @classmethod
    def of_account(cls, account: pwd.struct_passwd) -> "Owner":
        return cls(account.pw_name, account.pw_uid, account.pw_gid, os.getgrouplist(account.pw_name, account.pw_gid))

    def start(self, task: str, orders: object) -> "subprocess.Popen[bytes]":
        """`task` is one of those in `_collect.__main__`."""
        environment = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "OPENBLAS_NUM_THREADS": "1"}
        # A Python from a module system cannot start without it. It is root's own value, never a job's.
        environment |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        command = [sys.executable, "-I", "-m", "profagent._collect", task]
        return self.start_command(command, environment, msgspec.json.encode(orders))

    def start_command(
        self, command: list[str], environment: Mapping[str, str], stdin: bytes = b"", stderr: int = subprocess.STDOUT
    ) -> "subprocess.Popen[bytes]":
        root = os.geteuid() == 0
        own = {"USER": self.name, "LOGNAME": self.name, "HOME": os.path.expanduser(f"~{self.name}")}
        with tempfile.TemporaryFile() as file:  # Unlike a pipe, a stopped child cannot make it block.
            file.write(stdin)
            file.seek(0)
            return subprocess.Popen(
                command,
                stdin=file,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**environment, **own},
                cwd="/",
                umask=0o007,
                start_new_session=True,
                user=self.uid if root else None,
                group=self.gid if root else None,
                extra_groups=self.groups if root else None,
            )


def answer_of(child: "subprocess.Popen[bytes]", seconds: float) -> bytes:
    """Its output. Raises OSError with the child's last line if it fails, or is still at work after `seconds`."""
    try:
        output, errors = child.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        child.kill()  # Not waited for: on a hung file system it may never die.
        raise OSError(f"no answer in {seconds:g} s") from None
    if child.returncode:
        said = (output if errors is None else errors)[-2000:].decode(errors="replace")
        raise OSError(said.strip().rpartition("\n")[2] or f"it ended with {child.returncode}")
    return output
