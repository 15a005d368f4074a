"""The most that a device can compute and move: its maker's dense figures, or the site's."""

import re
from contextlib import suppress

from .._errors import BadSiteFile
from .._peak import Peak

# The first whose pattern is found in a device's name counts.
_KNOWN = [
    Peak("V100.*PCIE", bf16=112, fp32=14, gb_per_s=900),
    Peak("V100[- ](SXM|DGXS)", bf16=125, fp32=15.7, gb_per_s=900),
    Peak("A100.*(PCIe.*80GB|80GB.*PCIe)", bf16=312, tf32=156, fp32=19.5, fp64=19.5, gb_per_s=1935),
    Peak("A100.*80GB", bf16=312, tf32=156, fp32=19.5, fp64=19.5, gb_per_s=2039),
    Peak(r"A100\b", bf16=312, tf32=156, fp32=19.5, fp64=19.5, gb_per_s=1555),
    Peak("H100.*PCIe", bf16=756, tf32=378, fp32=51, fp64=51, fp8=1513, gb_per_s=2000),
    Peak("H100.*NVL", bf16=835, tf32=418, fp32=60, fp64=60, fp8=1671, gb_per_s=3900),
    Peak(r"H100\b", bf16=989, tf32=495, fp32=67, fp64=67, fp8=1979, gb_per_s=3350),
    Peak("GH200.*(144|HBM3e)", bf16=989, tf32=495, fp32=67, fp64=67, fp8=1979, gb_per_s=4900),
    Peak("GH200", bf16=989, tf32=495, fp32=67, fp64=67, fp8=1979, gb_per_s=4000),
    Peak("H200.*NVL", bf16=835, tf32=418, fp32=60, fp64=60, fp8=1671, gb_per_s=4800),
    Peak(r"\bH200\b", bf16=989, tf32=495, fp32=67, fp64=67, fp8=1979, gb_per_s=4800),
    Peak(r"\bGB200\b", bf16=2500, tf32=1250, fp32=80, fp8=5000, gb_per_s=8000),  # Each of its two GPUs.
    Peak(r"\bB200\b", bf16=2250, tf32=1100, fp32=75, fp8=4500, gb_per_s=7700),
    Peak(r"\bA40$", bf16=149.7, tf32=74.8, fp32=37.4, fp64=0.58, gb_per_s=696),  # An "A40-8Q" is a virtual part of one.
    Peak(r"\bA30$", bf16=165, tf32=82, fp32=10.3, fp64=10.3, gb_per_s=933),
    Peak(r"\bT4$", bf16=65, fp32=8.1, fp64=0.25, gb_per_s=320),
    Peak(r"\bL4$", bf16=121, tf32=60, fp32=30.3, fp64=0.47, fp8=242, gb_per_s=300),
    Peak(r"\bL40$", bf16=181, tf32=90.5, fp32=90.5, fp64=1.41, fp8=362, gb_per_s=864),
    Peak(r"L40S\b", bf16=362, tf32=183, fp32=91.6, fp64=1.43, fp8=733, gb_per_s=864),
    Peak("MI210", bf16=181, fp32=22.6, gb_per_s=1638),
    Peak("MI250X", bf16=191.5, fp32=23.95, gb_per_s=1640),  # torch sees each half as a device.
    Peak("MI300A", bf16=980.6, tf32=490.3, fp32=122.6, fp8=1961, gb_per_s=5300),
    Peak("MI300X", bf16=1307, tf32=654, fp32=163, fp8=2610, gb_per_s=5300),
    Peak("MI325X", bf16=1307, tf32=654, fp32=163, fp8=2610, gb_per_s=6000),
]


def of(device: str) -> Peak | None:
    """None for an unknown device, and for a MIG slice, which has only a part of its GPU."""
    if not device:
        return None
    from .. import _config  # Its YAML parser takes long to import.

    with suppress(BadSiteFile):  # `doctor` reports that; a report needs nothing else from the file.
        site = _config.load_if_present()
        if own := next((each for each in site.peaks if each.name.lower() in device.lower()), None) if site else None:
            return own
    return None if "MIG" in device else next((each for each in _KNOWN if re.search(each.name, device, re.I)), None)


def of_cores(flops_per_s: float, bytes_per_s: float, cores: int) -> Peak:
    """From one core's measured speed."""
    tera = cores * flops_per_s / 1e12
    return Peak("CPU", fp32=tera, fp64=tera / 2, gb_per_s=cores * bytes_per_s / 1e9)
