"""An .nsys-rep is in NVIDIA's own format, so nsys itself has to convert it to SQLite."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._errors import Unreadable

SUFFIXES = (".nsys-rep", ".qdrep")


@contextmanager
def readable(path: Path) -> Iterator[Path]:
    """The file itself, or for a report of nsys, a converted copy that lasts as long as the context."""
    if path.suffix.lower() not in SUFFIXES:
        yield path
        return
    from .. import _config  # Its YAML parser takes long to import.
    from .._tools import nsys

    if not path.is_file():
        raise Unreadable("it is not a regular file")
    site = _config.load_if_present()
    program = nsys.TOOL.locate(site.tools.nsys.path if site else None, os.environ) or nsys.TOOL.locate(None, os.environ)
    if not program:
        command = shlex.join(nsys.export("nsys", path, path.with_suffix(".sqlite")))
        raise Unreadable(f"nsys is needed to convert it, and was not found. Where it is installed, run: {command}")
    # The folder is private, because a report holds its job's environment.
    with tempfile.TemporaryDirectory(prefix="profagent-") as folder:
        database = Path(folder, "converted.sqlite")
        done = subprocess.run(
            nsys.export(program, path.absolute(), database),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"TMPDIR": folder},
        )
        if done.returncode or not database.exists():
            raise Unreadable(
                f"nsys could not convert it: {' '.join(done.stdout.decode(errors='replace').split())[-300:]}"
            )
        yield database
