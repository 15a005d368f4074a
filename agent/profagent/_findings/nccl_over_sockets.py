"""NCCL sends between nodes through TCP sockets, although they have a faster network."""

from .._measure import stragglers
from .._measure.evidence import Evidence
from ._finding import NOTABLE_SHARE, Finding, in_every_step, of_step

URGENCY = 2
SPEED_UP = 5
EXPLAINS = ("exposed_communication",)


def judge(evidence: Evidence) -> Finding | None:
    facts = evidence.facts
    forced = [
        name
        for name, value in (("NCCL_IB_DISABLE", "1"), ("NCCL_NET", "socket"))
        if facts.variables.get(name, "").lower() == value
    ]
    on_sockets = facts.fabric == "unused" or (forced and facts.fabric != "none")
    if "nccl" not in facts.backend or not on_sockets or len(set(evidence.hosts.values())) < 2:
        return None
    exposed = stragglers.transfer_share(evidence.usable) if evidence.on_device else None
    if exposed is not None and exposed < NOTABLE_SHARE:
        return None
    why = (
        f"{forced[0]}={facts.variables[forced[0]]} is set"
        if forced
        else "The ranks have opened none of the nodes' InfiniBand or Slingshot devices"
    )
    return in_every_step(
        evidence,
        exposed and exposed * (1 - 1 / SPEED_UP),
        waiting=True,
        cause="communication",
        title="NCCL communicates between nodes over TCP sockets",
        message=f"{why}."
        + (f" Collectives that no compute hides take {of_step(evidence, exposed)}." if exposed else ""),
        fix=f"Use the fast network: unset {' '.join(forced)}"
        if forced
        else "Run once with NCCL_DEBUG=INFO, and look for NET/Socket. Load the site's NCCL network plugin; a container "
        "also needs /dev/infiniband and libibverbs.",
    )
