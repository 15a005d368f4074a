"""What the collectives of a Chrome trace carried."""

import math
from contextlib import suppress

from .names import element_bytes
from .stream import Args
from .table import Kind, Message, Trace, inputs_in


def _bytes(elements: int, dtype: object) -> int:
    return min(abs(elements) * element_bytes(str(dtype)), 1 << 50)


def from_args(args: Args) -> Message | None:
    """Bandwidth is counted on the larger of input and output, as nccl-tests does."""
    with suppress(TypeError, ValueError, OverflowError):
        operation, group_size = str(args.collective or ""), int(args.group_size or 0)
        elements = int(args.elements)
        gathered = elements * group_size if "gather" in operation.lower() else 0
        elements = max(elements, int(args.elements_out or gathered))
        return Message(operation, _bytes(elements, args.dtype), group_size, str(args.group or ""))
    return None


def add_gloo_messages(trace: Trace) -> None:
    """Gloo's spans have no message of their own, but with shapes on, their first argument is the buffer."""
    added: dict[tuple[int, int], int] = {}
    for row in trace.rows(Kind.HOST_COLLECTIVE).tolist():
        key = int(trace.label[row]), int(trace.detail[row])
        detail = trace.details[key[1]]
        if key not in added and not detail.message and (inputs := inputs_in(detail)):
            with suppress(TypeError, ValueError, LookupError, OverflowError):
                shards = max(trace.world, 1) if "all_gather" in trace.name(row) else 1
                size = _bytes(math.prod(map(int, inputs.shapes[0])) * shards, inputs.types[0])
                trace.details.append(detail._replace(message=Message("", size, 0)))
                added[key] = len(trace.details) - 1
        trace.detail[row] = added.get(key, key[1])
