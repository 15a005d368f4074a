"""What the making of a batch goes to, and how to do less of it."""

import re
from dataclasses import replace
from typing import NamedTuple

from .._measure import profile
from .._measure.evidence import Evidence
from .._measure.profile import Sample
from .._probe import frames
from .._probe.schema import Loader
from .._records import places

LEAST_SHARE = 0.15
_LOADING = re.compile(r"torch/utils/data/dataloader\.py")
_DECODING = re.compile(
    r"PIL/(\w*Image(File|Plugin)\.py|Image\.py:open$)|torchvision/(io/|datasets/folder\.py:pil_loader$)|soundfile\.py"
    r"|(imageio|decord|torchcodec|nibabel|pydicom|tifffile)/|(librosa|torchaudio)/.*:load$"
)
_RESIZING = re.compile(r"torchvision/transforms/.*:Resize\.|PIL/Image\.py:Image\.(resize|thumbnail)$")
_READING = re.compile(
    r"numpy/lib/_?npyio|torch/serialization\.py|pandas/io/|(h5py|pyarrow|zarr|scipy/io)/|soundfile\.py"
)
_TO_FLOATS = re.compile(r"torchvision/transforms/.*:(to_tensor|normalize|to_dtype|convert_image_dtype)\w*$")
_DRAWS_ANEW = re.compile(r"(?i):(.*\.)?rand(?!omsampler)\w*\.|augment|transformers/generation/")
_MAKING_LISTS = re.compile(r"datasets/formatting/formatting\.py:(PythonArrowExtractor\.)?extract_(row|batch)$")
_PADDING_LISTS = re.compile(r"transformers/tokenization_utils_base\.py")
_STACKING = re.compile(r"torch/utils/data/_utils/collate\.py")


class Cheaper(NamedTuple):
    fix: str
    share: float  # Of the making.


def _is_in(sample: Sample, pattern: re.Pattern[str]) -> bool:
    return any(pattern.match(f"{frames.in_library(path)}:{function}") for path, _, function in sample.stack)


def is_random(making: list[Sample]) -> bool:
    """With random transforms, a sample is not the same in the next epoch."""
    seen = {frame for each in making for frame in each.stack}
    return any(_DRAWS_ANEW.search(f"{frames.in_library(path) or ''}:{function}") for path, _, function in seen)


def uses_another_loader(making: list[Sample]) -> bool:
    return profile.total(each for each in making if _is_in(each, _LOADING)) > profile.total(making) / 2


def hottest_function(making: list[Sample]) -> str:
    """Of the code that holds the dataset. What that calls in turn means less to its user."""
    inside = []
    for each in making:
        packages = {at: places.package_of(frame[0]) for at, frame in enumerate(each.stack)}
        if own := [at for at, package in packages.items() if package != "torch"]:
            innermost = next(at for at in own if packages[at] == packages[own[-1]])
            inside.append(replace(each, place=places.at(each.stack, innermost)))
    place = profile.hottest(inside)
    if not place or (share := profile.total(profile.by_function(inside)[0]) / profile.total(making)) < 2 * LEAST_SHARE:
        return ""
    file = frames.in_library(place.path) or place.file
    return f" {share:.0%} of that is spent in {place.function}, most at {file}:{place.line}."


def share_in_lists(making: list[Sample]) -> float:
    """Of a Hugging Face dataset's work to turn arrays into lists. A tokenizer that pads wants lists anyway."""
    whole = profile.total(making) or 1
    if profile.total(each for each in making if _is_in(each, _PADDING_LISTS)) > whole / 2:
        return 0.0
    return profile.total(each for each in making if _is_in(replace(each, stack=each.stack[:1]), _MAKING_LISTS)) / whole


def samples_of_reading(making: list[Sample]) -> list[Sample]:
    return [each for each in making if _is_in(each, _READING)]


def of(evidence: Evidence, loader: Loader, making: list[Sample]) -> Cheaper | None:
    decoding, floats, stacking = (
        profile.total(each for each in making if _is_in(each, pattern)) / (profile.total(making) or 1)
        for pattern in (_DECODING, _TO_FLOATS, _STACKING)
    )
    fixed = (each for each in making if _is_in(each, _RESIZING) and not _is_in(each, _DECODING))
    resizing = profile.total(each for each in fixed if not is_random([each])) / (profile.total(making) or 1)
    found = []
    if decoding + resizing >= LEAST_SHARE and decoding and loader.epochs > 1:
        doing, verb = ("Decoding and resizing are", "decode and resize") if resizing else ("Decoding is", "decode")
        fix = f"{verb} each file once, and keep the result in memory, or as arrays on a local disk"
        found.append(Cheaper(f"{doing} {decoding + resizing:.0%} of a batch: {fix}.", decoding + resizing))
    if floats and evidence.has_device and (floats := floats + stacking) >= LEAST_SHARE:
        fix = "end the transforms with PILToTensor(), and scale and normalise the batch on the GPU"
        found.append(Cheaper(f"Making and stacking floats is {floats:.0%} of a batch: {fix}.", floats))
    return Cheaper(" ".join(each.fix for each in found), min(1.0, sum(each.share for each in found))) if found else None
