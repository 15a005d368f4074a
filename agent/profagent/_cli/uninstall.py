import os
from pathlib import Path

import click

from . import common
from .install import prefix_option


@click.command("uninstall")
@prefix_option
@common.json_option
def command(prefix: Path, as_json: bool) -> None:
    """Remove the plugin and the units, and empty the hooks.

    Jobs keep running with the old lines in Slurm's files. The archive and the site file stay.
    """
    from .._node.install import Installation

    stubs = Installation(Path(os.path.abspath(prefix))).uninstall()
    if as_json:
        common.print_json({"stubs": stubs})
    else:
        click.echo(
            "These now do nothing. Delete them once slurm.conf no longer names them:\n"
            + "\n".join(f"    {stub}" for stub in stubs)
        )
