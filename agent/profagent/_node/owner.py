"""Starts a child with a user's ids and groups, and a clean environment."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass

import msgspec


@dataclass(frozen=True)
class Owner:
    name: str
    uid: int
    gid: int
    groups: list[int]

    def start(self, task: str, orders: object) -> "subprocess.Popen[bytes]":
        environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "USER": self.name,
            "LOGNAME": self.name,
        }
        environment |= {"HOME": os.path.expanduser(f"~{self.name}"), "OPENBLAS_NUM_THREADS": "1"}
        # A Python from a module system cannot start without it. It is root's own value, never a job's.
        environment |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        root = os.geteuid() == 0
        with tempfile.TemporaryFile() as file:  # Unlike a pipe, a stopped child cannot make it block.
            file.write(msgspec.json.encode(orders))
            file.seek(0)
            return subprocess.Popen(
                [sys.executable, "-I", "-m", "profagent._collect", task],
                stdin=file,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                cwd="/",
                umask=0o007,
                start_new_session=True,
                user=self.uid if root else None,
                group=self.gid if root else None,
                extra_groups=self.groups if root else None,
            )
