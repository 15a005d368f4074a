"""What a trial measured, in the words that the terminal and the page share."""

from .._records.finding import words_and_code
from .._text import count, duration
from .._trial.experiment import Outcome
from .._trial.judging import LEAST_PAIRS, Trial
from . import console


def figure(trial: Trial) -> str:
    if trial.change is None:
        return ""
    return f"{trial.change:+.0%}" + (
        f" ({trial.interval[0]:+.0%} to {trial.interval[1]:+.0%})" if trial.interval else ""
    )


def remark(trial: Trial) -> str:
    if trial.same_results is False:
        return f"alters results: {trial.why}"
    return trial.why or (f"pays after {count(trial.pays_after_steps, 'step')}" if trial.pays_after_steps else "")


def best(outcome: Outcome) -> Trial | None:
    return next((each for each in outcome.trials if each.wins), None)


def headline(outcome: Outcome) -> str:
    if won := best(outcome):
        return f"{won.name}: the same work takes {-(won.change or 0):.0%} less time."
    for each in outcome.trials:
        if each.runs < LEAST_PAIRS and each.interval and each.interval[1] < 0 and each.same_results is not False:
            return f"{each.name} looks faster, but the time ran out before that was proved. Give more --minutes."
    return "No change was shown to be faster with the same results."


def edit(trial: Trial) -> tuple[str, str]:
    words, code = words_and_code(trial.edit)
    return words if code else f"{words}.", code


def about_the_best(outcome: Outcome) -> list[tuple[str, str]]:
    if not (won := best(outcome)):
        return []
    rows = [
        ("Edit", edit(won)[0]),
        ("Change", f"{figure(won)}, over {count(won.runs, 'pair')} of runs"),
        ("Results", "the same" if won.same_results else "could not be compared"),
    ]
    return [*rows, ("Start", remark(won))] if won.pays_after_steps else rows


def basis(outcome: Outcome) -> str:
    return f"Beside a step of {duration(outcome.step_ms / 1000)}; each run timed {count(outcome.steps, 'step')}"


def show(outcome: Outcome) -> None:
    console.line(headline(outcome), style="bold")
    if won := best(outcome):
        console.hanging([*about_the_best(outcome)])
        if code := edit(won)[1]:
            console.line(code, style="cyan")
    table: list[list[object]] = [
        [each.name, each.verdict, figure(each), each.runs, remark(each)] for each in outcome.trials
    ]
    headers = ["change", "verdict", "time, with its 95% interval", "runs>", ""]
    console.titled_tables([(basis(outcome), headers, table)] if table else [])
