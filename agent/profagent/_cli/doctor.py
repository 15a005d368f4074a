import sys
from typing import IO

import click

from . import common


@click.command("doctor")
@click.option("--user", help="The ordinary user that root checks the archive as; by default the sudo user, or nobody.")
@click.option("--submit", is_flag=True, help="Also run a tiny job from end to end. SBATCH_* variables apply.")
@click.option("--gpu", is_flag=True, help="Instead, run small jobs with known answers on this node's GPU.")
@click.option("--python", default="python3", help="With --gpu: a Python that has torch.  [default: python3]")
@click.option("--bundle", type=click.File("xb", lazy=False), help="With --gpu: save a .tar.gz for a bug report.")
@common.json_option
def command(user: str | None, submit: bool, gpu: bool, python: str, bundle: IO[bytes] | None, as_json: bool) -> None:
    """Check this node, and give the fix for each fault.

    Exits 1 on a fault. A missing optional profiler is only a remark.
    """
    from .._node.doctor import examine
    from .._node.doctor.gpu import examine as examine_gpu
    from .._report.console import hanging, text

    if gpu or bundle:
        click.echo("Running nine small jobs on the GPU. That takes a few minutes.", err=True)
    checks = examine_gpu(python, bundle) if gpu or bundle else examine(user, submit)
    if as_json:
        common.print_json({"schema": 1, "checks": checks})
    else:
        rows: list[tuple[object, object]] = []
        for check in checks:
            style = {"ok": "green", "remark": "yellow", "fault": "bold red"}[check.state]
            rows.append((text(f"{check.state:6} {check.name}", style), check.message))
            rows += [("", text(f"fix: {check.fix}", "green"))] if check.fix else []
        hanging(rows)
    sys.exit(any(check.state == "fault" for check in checks))
