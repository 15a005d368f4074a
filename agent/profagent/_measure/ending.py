"""How a job ended, from its nodes' accounts. `status` uses this too, so it must not load NumPy."""

import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from .._archive.records import Death, NodeEnding, PrivateTexts
from .._archive.runs import Run
from . import places
from .places import Place

SAME_MOMENT = 2.0  # Seconds. A rank saves its state once in each, and Slurm's notices give whole ones.
_KILL, _TERM = -int(signal.SIGKILL), -int(signal.SIGTERM)


class Ending(Struct):
    how: Literal["finished", "exception", "signal", "out_of_memory", "time_limit", "cancelled", "unknown"]
    exit_code: int | None = None
    signal: int | None = None
    exception: str | None = None  # With its message, for those who may read that.
    memory: str | None = None  # "host" or "device".
    rank: int | None = None  # The first to die.
    host: str | None = None
    steps: int | None = None  # That it had made.
    where: Place | None = None
    stopped_by: str | None = None  # Slurm's reason, also where a rank had died before.
    second_hand: bool = False  # The exception only says that another process was lost.
    awaited_rank: int | None = None  # After a timeout: one that was alive, and at another line.
    awaited_where: Place | None = None

    @property
    def was_stopped(self) -> bool:
        """From outside, and by no fault of its own."""
        return self.how in ("time_limit", "cancelled") or (self.how == "signal" and self.signal == signal.SIGTERM)

    @property
    def crashed(self) -> bool:
        return bool(self.exit_code) if self.how == "unknown" else self.how != "finished" and not self.was_stopped

    def sentence(self, several_ranks: bool) -> str:
        """Without a full stop."""
        rank = f" on rank {self.rank}" if several_ranks and self.rank is not None else ""
        if self.how == "finished":
            return "The job finished"
        if self.how == "time_limit":
            return "The job reached its time limit"
        if self.how == "cancelled":
            return "The job was cancelled" + (
                f" by a {self.stopped_by}" if self.stopped_by not in (None, "cancel") else ""
            )
        if self.how == "unknown":
            return (
                f"The job failed with exit code {self.exit_code}{rank}"
                if self.exit_code
                else "How the job ended is unknown"
            )
        if self.how == "signal":
            return f"The job was killed by {signal_name(self.signal)}{rank}"
        if not self.exception:
            return f"The job ran out of host memory and was killed{rank}"
        at = f"{rank} at {self.where}" if self.where else rank
        if self.how == "out_of_memory":
            return f"The job died{at}: it ran out of {self.memory} memory"
        if self.exception.partition(":")[0] == "SystemExit":
            return f"The job failed with exit code {self.exit_code}{at}"
        return f"The job died{at}, of {self.exception.splitlines()[0][:160].rstrip('. ')}"


def signal_name(number: int | None) -> str:
    with suppress(ValueError):
        return signal.Signals(number or 0).name
    return f"signal {number}" if number else "a signal"


def _blame(death: Death) -> tuple[int, bool, float, float]:
    """Lowest for the likeliest cause. A killed rank's time is too rough to weigh against an exception's."""
    if death.second_hand:
        order = 5
    elif not death.type:
        order = {None: 2, _TERM: 4}.get(death.exit_code, 0)
    elif death.is_rank:
        order = 0
    elif death.type == "SystemExit":  # It may only pass on a child's exit code.
        order = 3
    else:
        order = 0 if death.fails_job else 1
    return order, not death.is_rank, death.gone_at or death.at, death.at


def _alive_at_a_timeout(deaths: list[Death]) -> list[Death]:
    """Ranks that were killed, or lost their peer, only after another had given up waiting for them."""
    first = min((each for each in deaths if each.timed_out and each.is_rank), key=lambda each: each.at, default=None)
    later = (each for each in deaths if first and each is not first and each.at > first.at - SAME_MOMENT)
    return [
        each for each in later if each.is_rank and (each.second_hand if each.type else each.exit_code in (None, _TERM))
    ]


def _stop(nodes: list[NodeEnding], code: int | None, deaths: list[Death]) -> tuple[str, float] | None:
    """Why and when Slurm ended the job. Without its notice, a SIGTERM at the planned end is the time limit."""
    if told := [(node.stopped_at, node.stopped_by) for node in nodes if node.stopped_by]:
        return min(told)[::-1]
    planned, last = max(node.planned_end for node in nodes), max((each.at for each in deaths), default=0.0)
    return (
        ("time limit", planned) if planned and code in (_TERM, _KILL, 143) and last >= planned - SAME_MOMENT else None
    )


def _killing_signal(code: int | None) -> int | None:
    """A shell or srun turns a signal into 128 more than its number."""
    return None if not code else -code if code < 0 else code - 128 if 128 < code <= 128 + signal.SIGRTMAX else None


def _of_death(death: Death, host: str, private: Callable[[], Iterable[PrivateTexts]]) -> Ending:
    ending = Ending("signal", rank=death.rank, host=host, steps=death.steps, where=places.of(death.stack))
    ending.second_hand, ending.memory, message = death.second_hand, death.memory or None, ""
    for texts in private():
        message = message or texts.messages.get(death.message, "")
        if place := ending.where:
            place.text = place.text or texts.lines.get(place.path, {}).get(place.line, "")
    if death.type:
        ending.how = (
            "out_of_memory" if death.memory else "cancelled" if death.type == "KeyboardInterrupt" else "exception"
        )
        ending.exception, ending.exit_code = death.type + (f": {message}" if message else ""), death.exit_code
    elif death.exit_code and death.exit_code > 0:
        ending.how, ending.exit_code = "unknown", death.exit_code
    else:
        ending.signal = _killing_signal(death.exit_code)
    return ending


def _accounts(runs: list[Run]) -> list[tuple[str, NodeEnding]]:
    return [(each.node, each.ending) for run in runs for each in run.manifests if each.ending]


def is_running(runs: list[Run]) -> bool:
    return any(run.is_open and not (run.manifests and all(each.final for each in run.manifests)) for run in runs)


def survived(runs: list[Run]) -> list[Ending]:
    """The deaths of ranks that had made steps, for a job that finished even so."""
    deaths = [(death, host) for host, node in _accounts(runs) for death in node.deaths if death.steps]
    counted = (pair for pair in deaths if pair[0].fails_job or (pair[0].type and pair[0].type != "SystemExit"))
    return [_of_death(death, host, list) for death, host in sorted(counted, key=lambda pair: _blame(pair[0]))]


def of(runs: list[Run], private: Callable[[], Iterable[PrivateTexts]] = list) -> Ending | None:
    """None while the job runs, and without a run."""
    if not runs or is_running(runs):
        return None
    trained_from = max((node.trained_from for _, node in _accounts(runs)), default=0.0)
    accounts = [(host, node) for host, node in _accounts(runs) if not 0 < node.ended_at < trained_from]
    nodes = [node for _, node in accounts]
    if not nodes:
        return Ending("unknown")
    # Without hooks each task has a code of its own, and SIGTERM is how the others are told to stop.
    codes = [node.exit_code for node in nodes if node.exit_code is not None]
    code = max(codes, key=lambda each: (each != 0, each != _TERM, each < 0), default=None)
    deaths = [(death, host) for host, node in accounts for death in node.deaths if not death.survived]
    stop = _stop(nodes, code, [death for death, _ in deaths])
    killed_for_memory = any(node.oom_killed for node in nodes)
    in_order = any(node.ended_in_order for node in nodes)
    if stop:
        earlier = [
            (d, host) for d, host in deaths if (d.gone_at or d.at) < stop[1] - SAME_MOMENT and (d.type or d.gone_at)
        ]
        deaths = [(d, host) for d, host in earlier if d.fails_job or (d.is_rank and d.type)]
    elif not code and not any(death.fails_job for death, _ in deaths) and (in_order or not killed_for_memory):
        lost = any("lost" in run.nodes.values() for run in runs)
        finished = code == 0 or (in_order and not lost)
        return Ending("finished" if finished else "unknown", code)
    elif (ended_by := _killing_signal(code)) and not any(death.fails_job and death.type for death, _ in deaths):
        deaths = [(death, host) for death, host in deaths if death.is_rank]  # A helper's failure sends no signal.
        code = -ended_by if not any(death.type for death, _ in deaths) else code
    elif not any(death.fails_job for death, _ in deaths):
        deaths = [(death, host) for death, host in deaths if death.is_rank or death.exit_code == code]
    awaited = _alive_at_a_timeout([death for death, _ in deaths])
    deaths = sorted((pair for pair in deaths if pair[0] not in awaited), key=lambda pair: _blame(pair[0]))
    if deaths:
        ending = _of_death(*deaths[0], private)
        if deaths[0][0].timed_out:
            _add_who_was_awaited(ending, awaited)
        _add_what_the_job_s_status_says(ending, code, nodes)
        if _died_together([death for death, _ in deaths]):
            ending.rank = ending.host = None
    elif stop:
        ending = Ending("time_limit" if stop[0] == "time limit" else "cancelled")
    else:
        ending = Ending("unknown")
    if not deaths and code is not None:
        ending.exit_code, ending.signal = (code, None) if code >= 0 else (None, -code)
        ending.how = "signal" if ending.how == "unknown" and code < 0 else ending.how
    ending.stopped_by = stop[0] if stop else None
    unexplained = ending.how == "unknown" or (ending.how == "signal" and ending.signal in (None, signal.SIGKILL))
    if killed_for_memory and (unexplained or ending.second_hand):
        ending.how, ending.memory, ending.exception, ending.signal = "out_of_memory", "host", None, int(signal.SIGKILL)
    return ending


def _add_what_the_job_s_status_says(ending: Ending, code: int | None, nodes: list[NodeEnding]) -> None:
    if ending.how == "signal" and ending.signal is None:
        codes = (code, *(node.step_exit_code for node in nodes))
        ending.signal = next(filter(None, map(_killing_signal, codes)), None)
    if ending.exit_code is None and code is not None and code >= 0:
        ending.exit_code = code


def _add_who_was_awaited(ending: Ending, alive: list[Death]) -> None:
    for death in alive:
        if (place := places.of(death.stack)) and str(place) != str(ending.where):
            ending.awaited_rank, ending.awaited_where = death.rank, place
            return


def _died_together(deaths: list[Death]) -> bool:
    """Two ranks were killed, and nothing shows which was first."""
    first, *others = deaths
    alike = (each for each in others if not each.type and each.exit_code == first.exit_code and each.rank != first.rank)
    return not first.type and any(abs(each.gone_at - first.gone_at) < 0.1 for each in alike)
