"""Fills a new spool with what the task hook and the probe read."""

import compileall
import re
import shlex
import shutil
from pathlib import Path

from .. import _layout, _tools
from .._config import Limits
from .._errors import BadRequest
from .._files import write_json, write_whole
from .._layout import Spool
from .._request import Request
from .._text import plain
from . import plan
from .assignment import Assignment

VARIABLE = re.compile(r"\$\{?([A-Za-z_][A-Za-z0-9_]*)\}?")


def fill(spool: Spool, request: Request, limits: Limits) -> None:
    for folder in (spool.tasks, spool.seen, spool.processes, spool.wraps, spool.requests, spool.probe):
        folder.mkdir(0o700, exist_ok=True)
    package = spool.probe / "_profagent_probe"
    shutil.copytree(
        _layout.PROBE_SOURCE, package, ignore=shutil.ignore_patterns("__pycache__"), copy_function=shutil.copyfile
    )
    package.chmod(0o700)
    startup = (package / "sitecustomize.py").rename(spool.probe / "sitecustomize.py")
    for module in (startup, package / "__init__.py"):  # Jobs with PYTHONDONTWRITEBYTECODE would compile them each time.
        compileall.compile_file(module, quiet=2)
    write_json(spool.plan, plan.for_probe(spool, request, limits))


def for_hooks(assignment: Assignment) -> None:
    record, site, spool = assignment.record, assignment.site, Spool(Path(assignment.spool))
    try:
        request = record.request()
    except BadRequest as mistake:
        settings = {
            "refusal": "" if record.by_policy else f"profagent: this job runs unprofiled: {plain(str(mistake))}"
        }
    else:
        fill(spool, request, site.limits)
        tool = _tools.named(request.tool)
        why = " by the site's policy (--comment=profile:off opts out)" if record.by_policy else ""
        caps = "".join(f", and {cap}" for cap in plan.capped(request, site.limits))
        settings = {
            "notice": f"profagent: profiling with {request}{why}{caps}. For the findings: profagent report",
            "spec": str(request),
            "scratch": record.scratch,
            "host_tmp": record.host_tmp,
            "user": record.user,
            "wrapper": assignment.wrapper if tool.command else "",
            "tool_environment": "" if tool.command else " ".join(f"{k}={v}" for k, v in tool.environment.items()),
            "array_tasks": " ".join(f"{low}-{high}" for low, high in request.tasks or ()),
            "watched_variables": " ".join(sorted({name for folder in site.watch for name in VARIABLE.findall(folder)})),
        }
    lines = "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items())
    write_whole(spool.hook_settings, lines.encode(errors="replace"))
