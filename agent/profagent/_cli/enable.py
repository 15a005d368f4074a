from pathlib import Path

import click

from .._errors import Failure
from . import common

# It needs nothing of profagent's in the environment: each run's spool brings its own probe.
_LINE = (
    "import os, sys; p = os.environ.get('PROFAGENT_SPOOL', '') + '/probe'; "
    "len(p) > 6 and os.path.isfile(p + '/_profagent_probe/__init__.py') "
    "and (p in sys.path or sys.path.append(p), __import__('_profagent_probe').start())\n"
)


@click.command("enable")
@click.argument("venv", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--undo", is_flag=True, help="Remove it again.")
@common.json_option
def command(venv: Path, undo: bool, as_json: bool) -> None:
    """Let a virtual or conda environment be profiled without PYTHONPATH.

    For jobs that overwrite PYTHONPATH, or run Python with -I or -E. It does nothing outside a profiled job.
    """
    folders = sorted({folder.resolve() for folder in venv.glob("lib/python*/site-packages")})
    if not folders:
        raise Failure(f"{venv} is not a Python environment: it has no lib/python*/site-packages")
    files = [folder / "zz-profagent.pth" for folder in folders]
    for file in files:
        file.unlink(missing_ok=True) if undo else file.write_text(_LINE)
    common.print_json({"schema": 1, "files": files}) if as_json else click.echo(
        "\n".join(f"{'Removed' if undo else 'Wrote'} {file}" for file in files)
    )
