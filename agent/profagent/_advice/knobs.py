"""Says how to change a setting in the words of the user's program: its flag, its framework's key, or the argument."""

import re
from collections import defaultdict
from typing import NamedTuple

from .._measure.evidence import Evidence
from .._probe import frames
from .._records import places
from .._records.finding import PASTE
from .._records.places import Place
from . import options


class Knob(NamedTuple):
    argument: str
    of: str
    flags: str  # A pattern for the names that programs give it.
    for_the_trainer: str  # Its key in transformers' TrainingArguments.


LOADER_CLASS = "torch.utils.data.DataLoader"
WORKERS = Knob("num_workers", "the DataLoader", r"workers|n_?jobs|^-j$", "dataloader_num_workers")
PERSISTENT = Knob("persistent_workers", "the DataLoader", r"persistent.workers", "dataloader_persistent_workers")
PINNED = Knob("pin_memory", "the DataLoader", r"pin.mem", "dataloader_pin_memory")
PREFETCH = Knob("prefetch_factor", "the DataLoader", r"prefetch", "dataloader_prefetch_factor")
ACCUMULATION = Knob("accumulation", "the loop", r"accum|update.freq", "gradient_accumulation_steps")
THREADS = Knob("threads", "torch", r"thread", "")
BATCH = Knob(
    "batch_size", "the DataLoader", r"^(?!.*(eval|val|test)).*batch(.?size)?$|^-b$", "per_device_train_batch_size"
)


def is_under(evidence: Evidence, *files: str) -> bool:
    return any(frames.in_library(frame[0]) in files for each in evidence.profile.steps for frame in each.stack)


def is_under_the_trainer(evidence: Evidence) -> bool:
    return is_under(evidence, "transformers/trainer.py")


def is_under_lightning(evidence: Evidence) -> bool:
    return is_under(evidence, "lightning/pytorch/trainer/trainer.py", "pytorch_lightning/trainer/trainer.py")


def is_an_installed_program(evidence: Evidence) -> bool:
    """It runs no file of the user's, so they can change only its options."""
    steps = evidence.profile.steps
    return bool(steps) and not any(frames.is_users(frame[0]) for each in steps for frame in each.stack)


def mixed_precision(evidence: Evidence, number_format: str) -> str:
    """The switch of the framework that runs the loop, for "bf16" or "fp16". Empty without one."""
    if is_under_the_trainer(evidence):
        keys = [number_format] if evidence.has_device else [number_format, "use_cpu"]
        return sentence(*(for_the_trainer(evidence, key, True) for key in keys))
    if is_under_lightning(evidence):
        value = f"{number_format.removeprefix('fp')}-mixed"
        return (
            f"Give Lightning's Trainer precision='{value}'. If a library makes it without that argument, "
            f"export PL_TRAINER_PRECISION={value}."
        )
    found = options.around(evidence, "mixed precision", evidence.profile.steps) if evidence.has_device else []
    return options.setting(found, True) if found else ""


def for_the_trainer(evidence: Evidence, key: str, value: object) -> str:
    if "--output_dir" in (evidence.arguments or ()):  # Its arguments are parsed from the command line.
        return f"pass --{key} {value}"
    return f"set {key}={value!r} in the TrainingArguments"


def _may_be(evidence: Evidence, name: str, value: object) -> bool:
    """A flag with another value sets something else, such as a replay buffer's batch."""
    declared = [places.at([frame], 0) for key, frame in evidence.profile.mentions if key == f"flag {name}"]
    evidence.add_texts(declared)
    default = re.search(r"\bdefault\s*=\s*(\d+)\s*[,)]", declared[0].text)
    return (evidence.arguments or {}).get(name, default[1] if default else str(value)) == str(value)


def flag(evidence: Evidence, knob: Knob, now: object, place: Place | None) -> str:
    """One that was given with today's value, or else the one that the line reads, or the only such flag declared."""
    given = (name for name, value in (evidence.arguments or {}).items() if value == str(now))
    evidence.add_texts([place])
    if place and re.search(rf"\b{knob.argument}\s*=\s*(\d|True|False)", place.text):
        return ""
    declared = {name.removeprefix("flag ") for name, _ in evidence.profile.mentions if name.startswith("flag ")}
    if parsed := place and re.search(rf"\b{knob.argument}\s*=\s*(?:args|opts?)\.(\w+)\s*[,)]", place.text):
        spellings = {f"--{parsed[1]}", f"--{parsed[1].replace('_', '-')}"}
        fitting = sorted(spellings & (declared | set(evidence.arguments or ())))
    else:
        fitting = [name for name in declared if re.search(knob.flags, name) and _may_be(evidence, name, now)]
    return next((name for name in given if re.search(knob.flags, name)), fitting[0] if len(fitting) == 1 else "")


def turn(evidence: Evidence, knob: Knob, value: object, now: object, place: Place | None = None) -> str:
    if not isinstance(value, bool) and (name := flag(evidence, knob, now, place)):
        return f"pass {name}{' ' if name.startswith('-') else '='}{value}"
    if is_under_the_trainer(evidence):
        return for_the_trainer(evidence, knob.for_the_trainer, value)
    return f"set {knob.argument}={value} in {knob.of}"


def forcing(kind: str, argument: str) -> str:
    """Code that overrides an argument of a class of torch's. It binds no name that the script might use."""
    return f"import torch; {kind}.__init__ = lambda *a, _f={kind}.__init__, **k: _f(*a, **dict(k, {argument}))"


def past_a_library(maker: str, kind: str, arguments: str) -> str:
    """`arguments` is empty where they could clash with the library's others."""
    otherwise = PASTE + forcing(kind, arguments) if arguments else "change the line."
    return f" A library makes it, at {maker}. If none of its options reaches that line, {otherwise}"


def sentence(*steps: str) -> str:
    """Steps that begin and end alike, as "set ... in the DataLoader", say so once."""
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for step in steps:
        verb, _, rest = step.partition(" ")
        what, word, where = rest.partition(" in ")
        alike[verb, word + where].append(what)
    text = ", and ".join(f"{verb} {(', ' if end else ' ').join(own)}{end}" for (verb, end), own in alike.items())
    return f"{text[0].upper()}{text[1:]}."
