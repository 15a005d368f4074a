import click


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--profile", "spec", metavar="SPEC", help="As in a job's comment: torch,steps=10. The default is torch.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(spec: str | None, words: tuple[str, ...]) -> None:
    """Profile one command, with or without Slurm.

    It ends as the command did, and speaks only on stderr.
    """
    from .._wrap.rank import run

    run(spec, list(words))
