"""The changes that are worth trying on a job, each with the edit that would make it for good."""

import re
from collections.abc import Iterator

from .._advice import knobs
from .._advice.host.page_faults import KEEP_MEMORY
from .._records.finding import PASTE
from .._spool import arguments
from .briefing import Line, Loader, Measured, Seen
from .runner import Variant

LEAST_SHARE = 0.03  # Of a step, in the part that a change can shorten.
MOST_WORKERS = 8
_WHOLE_BATCHES = (
    "import torch; torch.utils.data._utils.fetch._MapDatasetFetcher.fetch = "
    "lambda self, rows: torch.utils.data.default_convert(self.dataset[rows])"
)


def _at(edit: str, line: Line, near: str = "at") -> str:
    return f"{edit}, {near} {line[0]}:{line[1]}" if line[0] else edit


def _in_the_loader(seen: Seen, loader: Loader, **options: object) -> Variant:
    given, edits = arguments.by_name(["", *seen.arguments]), []
    for knob in (
        each for each in (knobs.WORKERS, knobs.PERSISTENT, knobs.PINNED, knobs.PREFETCH) if each.argument in options
    ):
        value, is_literal = options[knob.argument], re.search(r"num_workers\s*=\s*\d", loader.at[2])
        flags = (name for name, now in given.items() if re.search(knob.flags, name) and now == str(loader.workers))
        if knob is knobs.WORKERS and not is_literal and (flag := next(flags, "")):
            edits.append(f"pass {flag}{' ' if flag.startswith('-') else '='}{value}")
        elif seen.is_under_the_trainer and "DataLoader" not in loader.at[2]:
            edits.append(f"set {knob.for_the_trainer}={value} in the TrainingArguments")
        else:
            edits.append(f"set {knob.argument}={value} in the DataLoader")
    edit = knobs.sentence(*edits).removesuffix(".")
    name = ", ".join(f"{key}={value}" for key, value in options.items())
    return Variant(name, _at(edit, loader.at) if "DataLoader" in edit else edit, {"loader": options})


def _for_loaders(first: Measured) -> Iterator[Variant]:
    seen, loader = first.seen, max(first.loaders, key=lambda each: each.waited, default=None)
    if (
        not loader
        or 1 - (first.seconds.wall - first.seconds.loader - first.seconds.starts) / first.steps / first.step_seconds
        < LEAST_SHARE
    ):
        return
    more = {min(MOST_WORKERS, max(2, seen.cores - 1)), min(2 * MOST_WORKERS, max(4, 2 * loader.workers))}
    for workers in sorted(each for each in more if each > loader.workers):
        yield _in_the_loader(seen, loader, num_workers=workers, persistent_workers=True)
    if loader.workers:
        yield _in_the_loader(seen, loader, num_workers=0)
        yield _in_the_loader(
            seen, loader, **({"prefetch_factor": 8} if loader.is_persistent else {"persistent_workers": True})
        )
    else:
        yield Variant("whole batches", f"To fetch whole batches, {PASTE}{_WHOLE_BATCHES}", {"whole_batches": True})


def _exported(name: str, variables: dict[str, str], **changes: object) -> Variant:
    return Variant(name, "export " + " ".join(f"{key}={value}" for key, value in variables.items()), changes, variables)


def _for_the_host(first: Measured) -> Iterator[Variant]:
    seen, seconds = first.seen, first.seconds
    for threads in sorted({1, max(1, seen.cores // seen.ranks)} - {seen.threads}) if not seen.on_cuda else ():
        variant = _exported(f"threads={threads}", {"OMP_NUM_THREADS": str(threads)}, threads=threads)
        variant.edit += ", and remove any torch.set_num_threads"
        yield variant
    if seconds.system >= LEAST_SHARE * seconds.wall and not seen.on_cuda:
        yield _exported("keep freed memory", KEEP_MEMORY)
    if seconds.garbage >= LEAST_SHARE * seconds.wall:
        edit = "Call gc.freeze() and gc.set_threshold(100_000)"
        yield Variant(
            "rare garbage collections", _at(edit, seen.model_at, "before the loop around"), {"rare_collections": True}
        )


def _for_the_model(first: Measured) -> Iterator[Variant]:
    seen, before = first.seen, "before the loop around"
    in_fp32, loaders = seen.is_fp32 and not seen.has_autocast, first.loaders
    device = "cuda" if seen.on_cuda else "cpu"
    # Whether it applies, its name, its key, its edit with the place, and the Trainer's own setting.
    rows: list[tuple[object, str, str, str, str]] = [
        (seen.detects_anomalies, "no anomaly detection", "no_anomaly_detection", "Remove set_detect_anomaly(True)", ""),
        (
            seen.recomputation_at,
            "no activation checkpointing",
            "no_recomputation",
            _at("Call the layers without checkpoint()", seen.recomputation_at or seen.model_at),
            "gradient_checkpointing=False",
        ),
        (
            in_fp32 and (seen.has_tensor_cores or seen.has_bf16_cores),
            "bf16 autocast",
            "autocast",
            _at(f"Call the model under torch.autocast({device!r}, torch.bfloat16)", seen.model_at),
            "bf16=True",
        ),
        (
            in_fp32 and seen.has_tensor_cores,
            "TF32",
            "tf32",
            "Call torch.set_float32_matmul_precision('high') at the start",
            "tf32=True",
        ),
        (
            seen.is_channels_first,
            "channels_last",
            "channels_last",
            _at("Call .to(memory_format=torch.channels_last) on the model, and on its input", seen.model_at),
            "",
        ),
        (
            seen.can_fuse,
            "fused optimizer",
            "fused",
            _at("Pass fused=True to the optimizer", seen.optimizer_at),
            "optim='adamw_torch_fused'",
        ),
        (
            not seen.is_compiled,
            "torch.compile",
            "compile",
            _at("Call model.compile()", seen.model_at, before),
            "torch_compile=True",
        ),
    ]
    if seen.on_cuda and seen.has_convolutions:
        value = not seen.cudnn_benchmark
        yield Variant(
            f"cudnn.benchmark={value}", f"Set torch.backends.cudnn.benchmark = {value}", {"cudnn_benchmark": value}
        )
    if seen.allocator_retries:
        yield _exported("expandable segments", {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    for loader in [each for each in loaders if seen.on_cuda and each.batches and not each.is_pinned][:1]:
        yield _in_the_loader(seen, loader, pin_memory=True)
    for applies, name, key, edit, setting in rows:
        if applies:
            own = f"Set {setting} in the TrainingArguments" if setting and seen.is_under_the_trainer else edit
            yield Variant(name, own, {key: True})


def of(first: Measured) -> list[Variant]:
    """Compiling comes last, since it takes longest to try."""
    return [*_for_loaders(first), *_for_the_host(first), *_for_the_model(first)]


def together(winners: list[Variant]) -> Variant | None:
    """Of two that set the same thing, the better one, which comes first."""
    chosen: list[Variant] = []
    for each in winners:
        if not any(set(each.changes) & set(other.changes) for other in chosen):
            chosen.append(each)
    edits = sorted((each.edit for each in chosen), key=lambda edit: PASTE in edit)
    both = Variant(" + ".join(each.name for each in chosen), "; ".join(edits))
    for each in chosen:
        both.changes |= each.changes
        both.variables |= each.variables
    return both if len(chosen) > 1 else None
