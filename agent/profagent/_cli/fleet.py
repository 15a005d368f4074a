import csv
import sys
import time
from contextlib import suppress
from pathlib import Path

import click
import msgspec

from .._archive import homes, owners
from .._archive.records import load
from .._errors import Unreadable
from .._files import refuse_to_overwrite
from .._text import plain
from . import common


@click.command("fleet")
@click.option("--days", type=click.FloatRange(0), help="Only runs that started within this many days.")
@click.option("--jobs", "most_jobs", default=20, type=click.IntRange(1), show_default=True, help="Jobs to list.")
@click.option(
    "--csv",
    "table",
    type=click.Choice(["jobs", "causes", "nodes"]),
    is_flag=False,
    flag_value="jobs",
    help="Print one table as CSV; jobs by default.",
)
@common.html_option
@common.json_option
def command(days: float | None, most_jobs: int, table: str | None, page: Path | None, as_json: bool) -> None:
    """Sum up all runs that you may read.

    Lists the causes that cost most, the jobs that would gain most, and the nodes that straggle.
    """
    from .._analysis import fleet
    from .._report import console, html, wording

    digests = []
    folders = homes.runs_in([home for archive in homes.archives() for home in homes.all_homes(archive)])
    refuse_to_overwrite(page, (folder.path for folder in folders))
    for folder in folders:
        with suppress(OSError, Unreadable):  # Running, empty, or not ours to read.
            digest = load(folder.digest, fleet.Digest)
            digest.user = owners.user_of(folder.path, digest.user)
            if days is None or time.time() - digest.started < days * 86400:
                digests.append(digest)
    result = fleet.survey(digests, len(digests) if table else most_jobs)
    if page:
        common.write_page(page, html.fleet(result))
    if table:
        kind = {"jobs": fleet.JobRow, "causes": fleet.CauseRow, "nodes": fleet.NodeRow}[table]
        rows = [map(_cell, msgspec.structs.astuple(row)) for row in getattr(result, table)]
        csv.writer(sys.stdout).writerows([kind.__struct_fields__, *rows])
    elif as_json:
        common.print_json({"schema": 1, **msgspec.structs.asdict(result)})
    else:
        console.line(wording.fleet_headline(result), style="bold")
        console.titled_tables(wording.fleet_tables(result))


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + plain(value)
    return round(value, 4) if isinstance(value, float) else value
