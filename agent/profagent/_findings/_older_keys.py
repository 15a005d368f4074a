"""The first release kept findings' figures under keys of the summary itself, where now there are sections.

Both are read and written, so that its archives open here, and ours open there. A new finding adds nothing here.
"""

from .._measure.summary import StoredSection, Summary

_COSTS = {
    "blocking_reads": ("blocking_reads", "ms"),
    "pageable_copies": ("pageable_copies", "ms"),
    "fp32": ("fp32_without_tensor_cores", "ms"),
    "compiling": ("recompilation", "ms"),
    "host_collectives": ("gpu_without_nccl", "ms"),
    "long_waits": ("host_bound", "long_waits_ms"),
}


def read(summary: Summary) -> None:
    if summary.sections:
        return
    # That release measured all of these in every window.
    fields: dict[str, dict[str, object]] = {
        rule: {key: summary.costs.get(old, 0.0)} for old, (rule, key) in _COSTS.items()
    }
    fields["blocking_reads"]["call"] = summary.blocking_call
    fields["data_parallel"] = {"used": summary.data_parallel}
    summary.sections = {rule: StoredSection(1, own) for rule, own in fields.items()}


def write(summary: Summary) -> None:
    fields = {rule: stored.fields or {} for rule, stored in summary.sections.items()}
    summary.costs = {old: fields[rule].get(key, 0.0) for old, (rule, key) in _COSTS.items()}
    summary.blocking_call = fields["blocking_reads"].get("call", "")
    summary.data_parallel = fields["data_parallel"].get("used", False)
