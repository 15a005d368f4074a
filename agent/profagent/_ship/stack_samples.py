"""Stores each rank's stack samples, and privately the text of the user's lines in them and the programs' arguments."""

import os
import re
import time
from collections import defaultdict

from .. import _layout
from .._archive import writer
from .._archive.records import Frame, PrivateTexts, safe_name
from .._files import names_in, try_json, write_json
from .._probe import frames, source
from .._spool import arguments, samples
from .._spool.records import TASK_NAME
from . import mentions
from .node_manifest import NodeManifestWriter

FIRST_SECONDS, LATER_SECONDS = 5, 60
MOST_FILES, MOST_LINES, MOST_MENTIONS = 200, 5000, 100


class StackSampleShipper:
    def __init__(self, node: NodeManifestWriter) -> None:
        self.node, self.contents = node, node.contents
        self.name = f"lines.{safe_name(node.record.part)}"
        self.texts = try_json(node.folder / _layout.PRIVATE_TEXTS / f"{self.name}.json", PrivateTexts) or PrivateTexts()
        self.interval, self.shipped_at = FIRST_SECONDS, time.monotonic()
        self.stored: dict[str, int] = {}
        self.mentions: dict[str, list[tuple[str, Frame]]] = {}  # By file.

    def ship(self, now: bool) -> None:
        if not now and time.monotonic() - self.shipped_at < self.interval:
            return
        self.interval, self.shipped_at = min(2 * self.interval, LATER_SECONDS), time.monotonic()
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
            self._store(_layout.rank_file(_layout.PROFILES, labels[process], known[process].rank), sums)
        for task, sums in of_tasks.items():
            job_step, _, number = task.partition(".")
            self._store(_layout.rank_file(_layout.PROFILES, job_step, int(number), _layout.WITHOUT_STEPS), sums)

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

    def _store(self, relative: str, sums: list[tuple[samples.Key, float]]) -> None:
        if self.stored.get(relative) != (mark := hash(tuple(sums))):
            writer.make_folder((self.node.folder / relative).parent)
            record = samples.as_record(sums)
            paths = dict.fromkeys(path for path, _, _ in record.frames)
            record.mentions = [each for path in paths for each in self.mentions.get(path, ())][:MOST_MENTIONS]
            write_json(self.node.folder / relative, record)
            self.stored[relative] = mark

    def _add_lines(self, processes: list[samples.ProcessSamples]) -> bool:
        lines, wanted = self.texts.lines, defaultdict[str, set[int]](set)
        readers: dict[str, tuple[int, float]] = {}
        for each in processes:
            known = self.contents.processes.get(each.process)
            for (_, _, _, stack), _ in each.sums:
                for path, number, _ in (stack[at] for at in frames.users_frames(stack)):
                    if number not in lines.get(path, ()):
                        wanted[path].add(number)
                        readers[path] = known.pid if known else each.pid, each.started or time.time()
        before = sum(map(len, lines.values()))
        for path, numbers in list(wanted.items())[: MOST_FILES if before < MOST_LINES else 0]:
            # As the process sees it, since a container has files of its own.
            pid, started = readers[path]
            for name in (f"/proc/{pid}/root{path}", path) if path.startswith("/") else ():
                if path not in self.mentions and (text := source.all_lines(name, started)):
                    self.mentions[path] = mentions.in_file(path, text)
                    numbers.update(frame[1] for _, frame in self.mentions[path])
                if found := source.read_lines(name, sorted(numbers), started):
                    lines.setdefault(path, {}).update(found)
                    break
        return sum(map(len, lines.values())) > before
