"""A device's limits, as the site file and the list of known devices give them."""

from typing import Annotated

from msgspec import Meta, Struct

Rate = Annotated[float, Meta(gt=0, le=1e9)]


class Peak(Struct):
    """Dense TFLOP/s for each number format, where bf16 stands for fp16 too, and the memory's bandwidth."""

    name: Annotated[str, Meta(min_length=1)]
    bf16: Rate | None = None
    tf32: Rate | None = None
    fp32: Rate | None = None
    fp64: Rate | None = None
    fp8: Rate | None = None
    gb_per_s: Rate | None = None

    def flops_per_s(self, number_format: str) -> float | None:
        tera = getattr(self, "bf16" if number_format == "fp16" else number_format, None)
        return tera * 1e12 if isinstance(tera, (int, float)) else None
