"""What root records of a job, and hands to the children that run as its owner."""

from typing import Annotated

from msgspec import Meta, Struct

from .. import _request
from .._archive.records import RunInfo, Time, Versioned
from .._config import Site
from .._errors import BadRequest
from .._request import Request

MAX_TROUBLE = 500
_Bytes = Annotated[int, Meta(ge=0, le=1 << 60)]


class Record(Versioned):
    cluster: str
    job: str
    attempt: int
    node: str
    part: str  # Names the manifest: the node, or without hooks the node and the task.
    token: str
    started: float
    user: str
    uid: int
    gid: int
    groups: list[int] = []
    spec: bytes = b""  # The request as it was given; only the owner's child parses it.
    by_policy: bool = False
    refusal: str | None = None
    unused: bool = False
    nodelist: str = ""
    slurm_start: str = ""
    partition: str = ""
    account: str = ""
    alias: str = ""
    gpus: str = ""
    scratch: str = ""
    host_tmp: str = ""

    @property
    def spec_text(self) -> str:
        return self.spec.decode(errors="replace")

    def request(self) -> Request:
        if self.refusal:
            raise BadRequest(self.refusal)
        return _request.parse(self.spec_text)

    def run_info(self) -> RunInfo:
        return RunInfo(
            cluster=self.cluster,
            job=self.job,
            attempt=self.attempt,
            user=self.user,
            request=self.spec_text.lower() or "torch",
            started=self.started,
            nodelist=self.nodelist,
            slurm_start=self.slurm_start,
            partition=self.partition,
            account=self.account,
        )


class Assignment(Struct):
    record: Record
    site: Site
    spool: str
    wrapper: str = ""


class Progress(Struct):
    """A line from a collector to the agent. It doubles as the sign of life."""

    backlog_bytes: _Bytes = 0
    oldest: Time = 0
    shipped_bytes: _Bytes = 0  # Since the last line.
    trouble: Annotated[str, Meta(max_length=MAX_TROUBLE)] = ""
