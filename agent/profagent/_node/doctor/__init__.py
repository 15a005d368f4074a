"""A node's check. Each fault comes with its fix."""

from ... import _config
from ..._errors import BadSiteFile
from . import as_user, neighbours, node, slurm
from .check import Check, fault, ok


def examine(user: str | None, submit: bool) -> list[Check]:
    try:
        site = _config.load()
    except BadSiteFile as error:
        fix = "correct it; `profagent install` writes an example where there is none"
        return [fault("site file", str(error), fix), *slurm.checks(None)]
    owner = as_user.ordinary_user(user)
    checks = [ok("site file", str(_config.site_path())), *slurm.checks(site), *as_user.archive(site, owner)]
    checks += [*node.checks(site), *neighbours.nhc(), *neighbours.ptrace()]
    return [*checks, *([as_user.tiny_job(owner)] if submit else [])]
