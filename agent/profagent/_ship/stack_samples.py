"""Stores each rank's stack samples, and privately the text of the user's lines in them and the programs' arguments."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TypeVar

from .. import _layout
from .._archive import writer
from .._files import names_in, try_json, write_whole
from .._probe import frames, source
from .._probe.schema import ProcessState
from .._probe.step_samples import PAUSES, STEPS
from .._records import packed
from .._records.archived import Frame, LibraryOption, Lines, PrivateTexts, SameInputs, SourceLoop, safe_name
from .._records.spooled import TASK_NAME
from .._spool import arguments, samples
from . import library_options, mentions, source_loops, source_repeats, syntax
from .node_manifest import NodeManifestWriter

FIRST_SECONDS, LATER_SECONDS, LAST_SECONDS = 5.0, 60, 600
STALE_SHARE = 0.05  # Of the job's time so far. Sums over hours change little in a minute.
MOST_BYTES = 64_000
MOST_FILES, MOST_LINES, MOST_MENTIONS = 200, 5000, 100
MOST_LIBRARY_FILES = 40
CONTEXT_LINES = 2
SomeLines = TypeVar("SomeLines", bound=Lines)


def _around(numbers: Iterable[int], text: list[str]) -> dict[int, str]:
    near = {number + by for number in numbers for by in range(-CONTEXT_LINES, CONTEXT_LINES + 1)}
    return {at: text[at - 1].rstrip()[: source.MAX_LINE_CHARACTERS] for at in sorted(near) if 0 < at <= len(text)}


def _names(pid: int, path: str) -> list[str]:
    """First as the process sees it, since a container has files of its own."""
    return [f"/proc/{pid}/root{path}", path] if path.startswith("/") else []


def _origins(process: ProcessState) -> list[list[Frame]]:
    """Lines that a report may name, though no sample fell on them."""
    log, memory = process.log, process.memory.device
    holders = [holder.stack for census in (memory.peak, memory.ran_out) if census for holder in census.holders]
    models = log.model_made_at, log.model_called_at, log.unlearned_made_at, log.cleared_pass_at, log.single_calls_at
    return [log.optimizer_made_at, *models, *(each.made_at for each in log.loaders), *holders]


def next_interval(last: float, age: float) -> float:
    return min(2 * last, max(LATER_SECONDS, STALE_SHARE * age), LAST_SECONDS)


def _reaching(by_file: Mapping[str, list[SomeLines]], seen: list[Frame]) -> list[SomeLines]:
    return list(dict.fromkeys(each for frame in seen for each in by_file.get(frame[0], ()) if each.reaches(frame)))


def pack(
    sums: samples.Sums,
    mentioned: list[tuple[str, Frame]],
    options: Sequence[LibraryOption] = (),
    loops: Mapping[str, list[SourceLoop]] = {},
    same_inputs: Mapping[str, list[SameInputs]] = {},
) -> bytes:
    """Until the file fits, ever more of the lightest stacks keep only their time."""
    most = samples.MOST_STACKS
    while True:
        record = samples.as_record(sums, most)
        record.mentions, record.options = mentioned, list(options)
        record.loops, record.same_inputs = _reaching(loops, record.frames), _reaching(same_inputs, record.frames)
        if len(data := packed.encode(record)) <= MOST_BYTES or not most:
            return data
        most = min(most, len(sums)) * MOST_BYTES * 9 // (10 * len(data))


class StackSampleShipper:
    def __init__(self, node: NodeManifestWriter, keep_up: Callable[[], None]) -> None:
        self.node, self.contents, self.keep_up = node, node.contents, keep_up
        self.name = f"lines.{safe_name(node.record.part)}"
        self.texts = try_json(node.folder / _layout.PRIVATE_TEXTS / f"{self.name}.json", PrivateTexts) or PrivateTexts()
        self.interval, self.shipped_at = FIRST_SECONDS, time.monotonic()
        self.began = self.shipped_at
        self.stored: dict[str, int] = {}
        self.mentions: dict[str, list[tuple[str, Frame]]] = {}  # By file.
        self.options: dict[str, list[LibraryOption]] = {}  # Likewise.
        self.loops: dict[str, list[SourceLoop]] = {}  # Likewise.
        self.same_inputs: dict[str, list[SameInputs]] = {}  # Likewise.

    def ship(self, now: bool) -> None:
        if not now and time.monotonic() - self.shipped_at < self.interval:
            return
        self.shipped_at = time.monotonic()
        self.interval = next_interval(self.interval, self.shipped_at - self.began)
        folder, known = self.contents.spool.samples, self.contents.processes
        try:
            processes = samples.read_all(folder, names_in(folder, self.contents.most))
        except OSError:
            return
        processes = [each for each in processes if re.fullmatch(TASK_NAME, each.task)]
        labels = {
            holder: label
            for (holder, _, timed), label in self.node.labels.items()
            if not timed and holder in known and known[holder].steps
        }
        of_ranks, of_tasks = samples.by_rank(processes, set(labels))
        if self._add_arguments(labels) | self._add_lines(processes):
            self.node.store_private(self.name, self.texts)
        for process, sums in of_ranks.items():
            self._store(_layout.rank_file(_layout.PROFILES, labels[process], known[process].rank), sums, known[process])
        for task in {each.task for each in processes}:
            job_step, _, number = task.partition(".")
            relative = _layout.rank_file(_layout.PROFILES, job_step, int(number), _layout.WITHOUT_STEPS)
            if task in of_tasks:
                self._store(relative, of_tasks[task])
            elif self.stored.pop(relative, None) is not None:  # It was a rank's start-up, before its first step.
                (self.node.folder / (relative + packed.SUFFIX)).unlink(missing_ok=True)

    def _add_arguments(self, labels: dict[str, str]) -> bool:
        """For each job step, those of its lowest rank on this node, or else of a program without steps."""
        chosen: dict[str, list[str]] = {}
        for each in sorted(self.contents.processes.values(), key=lambda each: (each.id not in labels, each.rank)):
            if each.arguments:
                chosen.setdefault(labels.get(each.id, each.job_step), each.arguments)
        before = dict(self.texts.arguments)
        for label, (script, *words) in chosen.items():
            self.texts.arguments[label] = [os.path.basename(script), *arguments.without_secrets(words)]
        return self.texts.arguments != before

    def _options(self, sums: samples.Sums, process: ProcessState) -> list[LibraryOption]:
        in_training = ((key[3], seconds) for key, seconds in sums if key[0] in (STEPS, PAUSES))
        by_path = defaultdict[str, list[Frame]](list)
        for frame in sorted(library_options.frames_to_read(in_training, _origins(process))):
            by_path[frame[0]].append(frame)
        for path in by_path:
            if path not in self.options and len(self.options) < MOST_LIBRARY_FILES:
                self.keep_up()
                texts = (source.all_lines(name, process.started) for name in _names(process.pid, path))
                self.options[path] = library_options.in_file(path, next(filter(None, texts), []))
        found = (
            each for path, own in by_path.items() for each in self.options.get(path, ()) if any(map(each.reaches, own))
        )
        return list(islice(found, MOST_MENTIONS))

    def _store(self, relative: str, sums: samples.Sums, process: ProcessState | None = None) -> None:
        self.keep_up()
        if self.stored.get(relative) != (mark := hash(tuple(sums))):
            writer.make_folder((self.node.folder / relative).parent)
            paths = dict.fromkeys(path for key, _ in sums for path, _, _ in key[3])
            mentioned = [each for path in paths for each in self.mentions.get(path, ())][:MOST_MENTIONS]
            options = self._options(sums, process) if process else []
            data = pack(sums, mentioned, options, self.loops, self.same_inputs)
            write_whole(self.node.folder / (relative + packed.SUFFIX), data)
            self.stored[relative] = mark

    def _add_lines(self, processes: list[samples.ProcessSamples]) -> bool:
        lines, wanted = self.texts.lines, defaultdict[str, set[int]](set)
        readers: dict[str, tuple[int, float]] = {}
        for each in processes:
            known = self.contents.processes.get(each.process)
            for stack in [*(key[3] for key, _ in each.sums), *(_origins(known) if known else ())]:
                for path, number, _ in (stack[at] for at in frames.users_frames(stack)):
                    if number not in lines.get(path, ()):
                        wanted[path].add(number)
                        readers[path] = known.pid if known else each.pid, each.started or time.time()
        before = sum(map(len, lines.values()))
        for path, numbers in list(wanted.items())[: MOST_FILES if before < MOST_LINES else 0]:
            self.keep_up()
            pid, started = readers[path]
            for name in _names(pid, path):
                if path not in self.mentions and (text := source.all_lines(name, started)):
                    tree = syntax.tree_of(text)
                    self.mentions[path] = mentions.in_file(path, text, tree)
                    self.loops[path] = source_loops.in_file(path, tree)
                    self.same_inputs[path] = source_repeats.in_file(path, tree)
                    numbers.update(frame[1] for _, frame in self.mentions[path])
                loops = self.loops.get(path, ())
                numbers.update([each.first for each in loops if any(each.first < at <= each.last for at in numbers)])
                if found := source.read_lines(name, sorted(numbers), started):
                    lines.setdefault(path, {}).update(found)
                    self.texts.context.setdefault(path, {}).update(_around(found, source.all_lines(name, started)))
                    break
        return sum(map(len, lines.values())) > before
