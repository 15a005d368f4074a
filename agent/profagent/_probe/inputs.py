"""Counts the samples, tokens and padding in what a model is called with."""

from __future__ import annotations

from itertools import islice
from typing import Any, Iterator

from .schema import Items

MAX_DEPTH, MAX_ENTRIES, MAX_MODULES = 4, 16, 64
_MAIN_NAMES = ("input_ids", "inputs_embeds", "pixel_values", "input_values", "input_features")
MOST_FILLER_INSIDE = 0.05  # A text may end each of its turns with the token that also pads it.
MOST_SUMMED = 30_000  # torch would start its threads for more.
MOST_COPIED = 1 << 24  # Elements. A sum in another format copies them.
THINNED_TO = 12  # Along each dimension.
LEAST_SPARSE_SIDE, MOST_DENSITY = 1000, 0.01
loader_batch = 0  # The batch size of the loader that was called last, if in this step.


def _tensors(torch: Any, value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Only plain containers are opened, so that none of the job's own code runs."""
    if isinstance(value, torch.Tensor):
        yield name, value
        return
    if type(value).__name__ in ("BatchEncoding", "BatchFeature"):
        value = value.data
    if depth < MAX_DEPTH and isinstance(value, (dict, tuple, list)):
        entries = dict.items(value) if isinstance(value, dict) else (("", each) for each in value)
        for key, each in islice(entries, MAX_ENTRIES):
            yield from _tensors(torch, each, key if isinstance(key, str) else "", depth + 1)


def _can_be_read(torch: Any, tensor: Any) -> bool:
    """Reading a lazy device's tensor would split its graph, and one inside vmap has no values."""
    return type(tensor) is torch.Tensor and tensor.device.type in ("cpu", "cuda") and not _is_transformed(torch)


def _is_transformed(torch: Any) -> bool:
    return bool(getattr(torch._C, "_are_functorch_transforms_active", bool)())


def _is_plain(torch: Any, tensor: Any) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_complex() or tensor.is_quantized)


def _padding(torch: Any, ids: Any, mask: Any) -> int:
    if mask is not None and mask.shape == ids.shape:
        return int((mask.cpu() == 0).sum()) if _can_be_read(torch, mask) else 0
    if not _can_be_read(torch, ids) or ids.shape[1] < 2:
        return 0
    # Without a mask, padding is the run of one value in which the rows end.
    ids = ids.cpu()
    is_filler = ids == ids[:, -1].mode().values
    runs = is_filler.flip(1).cumprod(1).sum(1)
    # A value that is also common before those runs is data, such as a flag that is mostly 0.
    if int(is_filler.sum()) - int(runs.sum()) > MOST_FILLER_INSIDE * (ids.numel() - int(runs.sum())):
        return 0
    return int(runs[(runs > 1) & (runs < ids.shape[1])].sum())


def count(torch: Any, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], may_read: bool) -> Items | None:
    """Without `may_read`, only shapes are looked at."""
    items = _count(torch, model, args, kwargs, may_read)
    return items._replace(batch=loader_batch) if items and 1 < loader_batch < items.samples else items


def checksum(torch: Any, args: tuple[Any, ...], kwargs: dict[str, Any], thinned: bool = False) -> float | None:
    """Of the first input, whatever its order unless `thinned`. None where it is being learned, or costly to read."""
    _, first = next(_tensors(torch, (args, kwargs)), ("", None))
    if first is None or not _can_be_read(torch, first) or first.device.type != "cpu" or first.requires_grad:
        return None
    is_plain = _is_plain(torch, first)
    if is_plain and thinned:
        first = first[tuple(slice(None, None, size // THINNED_TO + 1) for size in first.shape)]
    return float(first.sum(dtype=torch.float64)) if is_plain and first.numel() <= MOST_SUMMED else None


def first_on_a_device(torch: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """None where the first input is on the CPU, or is being learned."""
    _, first = next(_tensors(torch, (args, kwargs)), ("", None))
    return None if first is None or first.device.type == "cpu" or first.requires_grad else first


def need_gradients(torch: Any, value: Any) -> bool:
    """Also where they lie in a container that is not opened."""
    needs = [each.requires_grad for _, each in _tensors(torch, value)]
    return any(needs) or not needs


def sums(torch: Any, value: Any) -> tuple[tuple[Any, float, bool], ...] | None:
    """Each tensor's shape, sum and need of a gradient. None where one of them cannot be read cheaply."""
    found = [each for _, each in _tensors(torch, value)]
    if not all(_can_be_read(torch, each) and _is_plain(torch, each) and each.device.type == "cpu" for each in found):
        return None
    if any(each.numel() > MOST_COPIED for each in found):
        return None
    totals = (each.detach().sum(dtype=torch.promote_types(each.dtype, torch.float32)) for each in found)
    return tuple((each.shape, float(total), each.requires_grad) for each, total in zip(found, totals))


def sparse_side(torch: Any, model: Any, given: Any) -> int:
    """Of the largest square matrix that is stored in full and nearly all zeros, judged by a few of its rows."""
    held = [(vars(each), each._buffers) for each in islice(model.modules(), MAX_MODULES)]
    values = [given, *(value for pair in held for names in pair for value in names.values() if torch.is_tensor(value))]
    found = [each for value in values for _, each in _tensors(torch, value) if _can_be_read(torch, each)]
    squares = [each for each in found if _is_plain(torch, each) and each.dim() == 2 and len(each) == each.shape[1]]
    # Where weights are sharded, a layer may hold a view whose memory is not there.
    fixed = [each for each in squares if each.is_floating_point() and not each.requires_grad and each._base is None]
    side = max(map(len, fixed), default=0)
    if side < LEAST_SPARSE_SIDE:
        return 0
    matrix = max(fixed, key=len)
    row = torch.zeros(min(side, MOST_SUMMED), dtype=matrix.dtype, device="cpu")  # A simulated GPU leaves it as it is.
    filled = [int((row.copy_(matrix[at, :MOST_SUMMED]) != 0).sum()) for at in range(0, side, side // THINNED_TO)]
    return side * (0 < sum(filled) <= MOST_DENSITY * len(filled) * len(row))


def _batch_axis(model: Any, shape: list[int]) -> int:
    """Of sequences. A model may transpose its input for a layer, so the loader's batch size counts first."""
    if loader_batch in shape[:2]:
        return shape.index(loader_batch)
    layers = [vars(each) for each in islice(model.modules(), MAX_MODULES)]
    return int(any(each.get("batch_first") is False for each in layers if each is layers[0] or "hidden_size" in each))


def _count(torch: Any, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], may_read: bool) -> Items | None:
    found = list(_tensors(torch, (args, kwargs)))
    named = dict(found)
    main = next((named[name] for name in _MAIN_NAMES if name in named), found[0][1] if found else None)
    if main is None or getattr(main, "is_nested", False) or _is_transformed(torch):  # vmap hides the batch.
        return None
    shape, elements = [int(size) for size in main.shape], int(main.numel())
    is_integer = main.dtype in (torch.int64, torch.int32)
    if len(shape) == 2 and is_integer and elements:
        axis = _batch_axis(model, shape)
        padding = _padding(torch, main.t() if axis else main, named.get("attention_mask")) if may_read else 0
        return Items(0, shape[axis], elements - padding, padding, elements)
    if found[0][1] is main and isinstance(args[0] if args else None, list) and len(shape) == 3:
        return Items(0, len(args[0]), 0, 0, elements)  # A detector takes a list of images.
    if len(shape) < (1 if is_integer or shape == [loader_batch] else 2):
        return Items(0, 1, 0, 0, elements)
    if len(shape) == 3 and any("batch_first" in vars(each) for each in islice(model.modules(), MAX_MODULES)):
        return Items(0, shape[_batch_axis(model, shape)], shape[0] * shape[1], 0, elements)
    return Items(0, shape[0], 0, 0, elements)
