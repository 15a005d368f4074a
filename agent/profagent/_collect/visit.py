"""One collector's place in a run's archive folder: its manifest, and the names of its ranks."""

import time
from pathlib import Path

from .._archive import homes, writer
from .._archive.records import Manifest
from .._errors import BadRequest
from .._files import try_json, write_json
from .._request import Request
from . import plan
from .assignment import Assignment
from .spool import Contents

MAX_NOTES = 20


class Visit:
    def __init__(self, assignment: Assignment, contents: Contents) -> None:
        record = self.record = assignment.record
        self.site, self.contents = assignment.site, contents
        home = homes.make_home(self.site.archive, record.user)
        self.folder = writer.join(home, record.run_info(), record.part, record.token, unused=record.unused)
        self.path: Path = writer.manifest_path(self.folder, record.part)
        earlier = try_json(self.path, Manifest)
        self.manifest = (
            earlier if earlier and earlier.token == record.token else Manifest(node=record.node, token=record.token)
        )
        self.manifest.interval = self.site.timing.heartbeat
        self.labels: dict[tuple[str, int, bool], str] = {}
        self.request = Request()
        try:
            self.request = record.request()
        except BadRequest as mistake:
            self.manifest.rejected = str(mistake)
        for cap in plan.capped(self.request, self.site.limits):
            self.note(cap)

    def label(self, holder: str, step: str, rank: int, timed: bool = False) -> str:
        """Timed windows have names apart, so that a launcher that prepares data does not take rank 0's."""
        key = holder, rank, timed
        if key not in self.labels:
            self.labels[key] = writer.claim_label(self.folder, step, rank, f"{self.record.token}:{holder}", timed)
        return self.labels[key]

    def note(self, text: str) -> None:
        if text not in self.manifest.notes and len(self.manifest.notes) < MAX_NOTES:
            self.manifest.notes.append(text)

    def describe_job(self) -> None:
        """Array ids and the job's name reach only the task hook."""
        manifest, variable = self.manifest, self.contents.variable
        manifest.name = variable("name")[:200] or manifest.name
        manifest.gpus = len(self.gpus.split(",")) if self.gpus else manifest.gpus
        array, task = variable("array"), variable("array_task")
        alias = f"{array}_{task}" if (array + task).isdecimal() and array and task else self.record.alias
        if alias and alias != manifest.alias:
            writer.add_alias(self.folder, alias, self.record.attempt)
            manifest.alias = alias

    @property
    def gpus(self) -> str:
        return self.record.gpus or self.contents.variable("gpus")

    def save(self, sync: bool = False) -> None:
        self.manifest.heartbeat = time.time()
        write_json(self.path, self.manifest, sync=sync)
