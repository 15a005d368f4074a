import sys
from pathlib import Path

import click
import msgspec

from .._errors import Failure
from .._files import refuse_to_overwrite
from . import common


@click.command("compare")
@click.argument("a")
@click.argument("b")
@click.option(
    "--fail-above",
    type=click.FloatRange(0),
    metavar="PERCENT",
    help="Exit 1 if B is slower by more than this, and by more than the noise.",
)
@common.html_option
@common.json_option
def command(a: str, b: str, fail_above: float | None, page: Path | None, as_json: bool) -> None:
    """Say what changed from run A to run B.

    Each is a JOB or a PATH.
    """
    from .._analysis.compare import compare
    from .._report import console, html, wording

    sides = [(target, common.open_runs(target)) for target in (a, b)]
    refuse_to_overwrite(page, [path for side in sides for path in common.inputs(*side)])
    result = compare(*(common.evidence_of(*side) for side in sides))
    if page:
        common.write_page(page, html.comparison(result))
    if as_json:
        common.print_json({"schema": 1, "headline": wording.headline(result), **msgspec.structs.asdict(result)})
    else:
        console.line(wording.headline(result), style="bold")
        console.line(f"A: {result.a}   B: {result.b}   basis: {result.basis}", style="dim")
        console.titled_tables(wording.comparison_tables(result))
    if fail_above is not None:
        if result.change is None:
            raise Failure("--fail-above cannot be checked, since the two cannot be compared")
        if result.change * 100 > fail_above and result.exceeds_noise is not False:
            sys.exit(f"profagent: B is {result.change:.1%} slower, which is above {fail_above:g}%")
