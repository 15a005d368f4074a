"""How much an operator computes and moves, from its arguments' shapes. FLOPs are counted as torch's counter does."""

import json
import re
from collections.abc import Callable
from itertools import dropwhile
from math import prod
from typing import Any, NamedTuple

from .names import element_bytes
from .table import Inputs

Shape = list[int]

_FORMATS = {"float": "fp32", "double": "fp64", "c10::Half": "fp16", "c10::BFloat16": "bf16"}
_PRODUCTS = {"mm": 0, "bmm": 0, "_scaled_mm": 0, "addmm": 1, "baddbmm": 1}  # The position of the left matrix.
_ATTENTION = re.compile(r"_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?(_backward)?")
# These touch only a part of an argument, or none.
_PARTIAL = re.compile(r"index|embedding|gather|scatter|nll_loss|select|slice|view|empty|zero|_like|foreach|fused")
# These only describe a tensor anew, or leave any copying to an operator that they call.
_VIEW = re.compile(
    r"_?(t|numpy_T|m[TH]|transpose|swapaxes|movedim|permute|as_strided|expand(_as)?|broadcast_\w+|(un)?squeeze|reshape\w*"
    r"|(un)?flatten|(unsafe_)?(split\w*|chunk)|unbind|narrow|unfold|diagonal|alias|detach|lift_fresh|resize(_as)?|set"
    r"|resolve_\w+|result_type|contiguous|clone|to|to_copy|type_as|item|is_\w+|record_stream)_?"
)
_WITHOUT_OUTPUT = re.compile(r"copy_|fill_|sum|mean|a?(max|min)|arg(max|min)|(linalg_vector_)?norm|var|std|any|all")
MOST_ELEMENTS = 1 << 60
LONG_SIDE = 16
# On CPUs, below these, converting the tensors to 16 bits costs more than the product gains.
LEAST_CALL_FLOPS, LEAST_FLOPS_PER_BYTE = 2e7, 40


class Arithmetic(NamedTuple):
    flops: int  # 0 for all but matrix products, convolutions and attention.
    bytes: int  # The least that it reads and writes.
    format: str
    sizes: tuple[int, ...] = ()  # A matrix product's three.
    filter_bytes: int = 0  # The weights of a convolution, or of a layer with a bias.
    spans_a_side: bool = False  # A 2-D convolution of one channel, whose filter is as wide or as high as its input.


def _product(left: Shape, right: Shape) -> tuple[int, int]:
    """The FLOPs, and the elements of the result; so too below."""
    return 2 * prod(left) * right[-1], prod(left[:-1]) * right[-1]


def _convolution(shapes: list[Shape], value: Callable[[int], Any]) -> tuple[int, int]:
    (batch, _, *area), weight = shapes[:2]
    if value(6):  # Transposed.
        return 2 * batch * prod(area) * prod(weight), batch * weight[1] * value(8) * prod(area) * prod(value(3))
    stride, padding, dilation = ((value(at) * len(area))[: len(area)] for at in (3, 4, 5))
    sides = zip(area, weight[2:], stride, padding, dilation, strict=True)
    places = prod((side + 2 * pad - gap * (kernel - 1) - 1) // step + 1 for side, kernel, step, pad, gap in sides)
    return 2 * batch * places * prod(weight), batch * weight[0] * places


def _convolution_backward(shapes: list[Shape], value: Callable[[int], Any]) -> tuple[int, int]:
    gradient, image, weight = shapes[:3]
    for_image, for_weight, _ = value(10)
    forward = 2 * gradient[0] * prod((image if value(7) else gradient)[2:]) * prod(weight)
    return forward * (for_image + for_weight), prod(image) * for_image + prod(weight) * for_weight


def _spans_a_side(shapes: list[Shape], value: Callable[[int], Any]) -> bool:
    image, weight = shapes[:2]
    if len(image) != 4 or image[1] != 1 or value(6):
        return False
    sides = zip(image[2:], weight[2:], value(4) * 2, strict=False)
    return any(side == kernel > LONG_SIDE and not padding for side, kernel, padding in sides)


def _is_causal(values: list[str]) -> bool:
    """In each of these operators, it is the first truth value after the dropout's probability."""
    after = dropwhile(lambda each: "." not in each, values)
    return next((each for each in after if each in ("True", "False")), "") == "True"


def _attention(shapes: list[Shape], backward: bool, is_causal: bool) -> tuple[int, int]:
    query, key, value = shapes[backward : backward + 3]
    seen = min(query[-2], key[-2])
    pairs = prod(query[:-2]) * (query[-2] * seen - seen * (seen - 1) // 2 if is_causal else query[-2] * key[-2])
    if backward:
        return 2 * pairs * (3 * query[-1] + 2 * value[-1]), prod(query) + prod(key) + prod(value)
    return 2 * pairs * (query[-1] + value[-1]), prod(query[:-1]) * value[-1]


def is_large(flops: float, moved: float) -> bool:
    return flops >= max(LEAST_CALL_FLOPS, LEAST_FLOPS_PER_BYTE * moved)


def is_counted(operator: str) -> bool:
    name = operator.removeprefix("aten::")
    return name in _PRODUCTS or name in ("convolution", "convolution_backward") or bool(_ATTENTION.fullmatch(name))


def is_view(name: str) -> bool:
    return name == "view" or bool(_VIEW.fullmatch(name))


def is_shape(shape: object) -> bool:
    return isinstance(shape, list) and len(shape) <= 16 and all(type(n) is int and 0 <= n < 1 << 40 for n in shape)


def of(operator: str, inputs: Inputs) -> Arithmetic | None:
    """None where the arguments do not tell."""
    name = operator.removeprefix("aten::")
    shapes: list[Shape] = [each if is_shape(each) else [] for each in inputs.shapes]
    tensors = [(prod(shape), kind) for shape, kind in zip(shapes, inputs.types, strict=False) if shape]
    if not operator.startswith("aten::") or not tensors or max(tensors)[0] > MOST_ELEMENTS:
        return None
    if _PARTIAL.search(name) or is_view(name) or inputs.is_sparse:
        return None

    def value(at: int) -> Any:
        found = json.loads(inputs.values[at].lower())
        if not all(
            isinstance(each, int) and abs(each) < 1 << 20 for each in (found if type(found) is list else [found])
        ):
            raise ValueError
        return found

    sizes: tuple[int, ...] = ()
    filters, spans = 0, False
    try:
        if name in _PRODUCTS:
            left, right = shapes[_PRODUCTS[name] :][:2]
            (flops, written), sizes = _product(left, right), (left[-2], *right[-2:])
            filters = prod(right) * (name == "addmm")
        elif name == "convolution":
            (flops, written), filters = _convolution(shapes, value), prod(shapes[1])
            spans = _spans_a_side(shapes, value)
        elif name == "convolution_backward":
            flops, written = _convolution_backward(shapes, value)
        elif attention := _ATTENTION.fullmatch(name):
            flops, written = _attention(shapes, bool(attention[3]), _is_causal(inputs.values))
        else:
            flops, written = 0, 0 if _WITHOUT_OUTPUT.fullmatch(name) else max(tensors)[0]
    except (LookupError, ValueError, TypeError, ZeroDivisionError, RecursionError):
        return None
    kind = max(tensors)[1]
    moved = sum(elements * element_bytes(own) for elements, own in tensors) + max(0, written) * element_bytes(kind)
    number_format = "fp8" if "Float8" in kind else _FORMATS.get(kind, "")
    return Arithmetic(max(0, flops), moved, number_format, sizes, filters * element_bytes(kind), spans)
