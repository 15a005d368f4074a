"""Common ways of writing something that have a far faster form. A library's frames or the line's text show them."""

import re
from dataclasses import replace
from typing import NamedTuple

from .._measure import profile
from .._measure.evidence import Evidence
from .._measure.profile import Sample
from .._probe import frames, sampler
from .._probe.step_samples import STEPS


class Habit(NamedTuple):
    doing: str
    fix: str
    calls: str = ""  # A pattern for "path/in/library.py:function", below the user's line.
    text: str = ""  # A pattern for that line. Without `calls`, the time must pass in the line itself.
    states: tuple[int, ...] = (sampler.PYTHON, sampler.NATIVE)
    needs_a_device: bool = False
    during: tuple[str, ...] = ("", frames.LOADER, frames.MODEL, frames.PREPARING)
    inside: str = ""  # The user's function.


REPEATING = Habit(
    "on work that is the same each time",
    "Nothing that this line reads seems to change from one time to the next. Do it once, in __init__ or before the "
    "loop, and keep the result. If it depends on a size, keep one for each size.",
)
# fmt: off
_HABITS = [
    Habit("building a model", "Build it once, before the loop, and use it again.",
        calls=r"torch/nn/(init\.py|modules/\w+\.py:reset_parameters$)|transformers/.*:from_pretrained$"),
    Habit("running another program",
        "Run it every few hundred steps. For the GPU's memory, torch.cuda.memory_allocated() needs no other program.",
        calls=r"subprocess\.py:", during=("", frames.WAITING)),
    Habit("in copy.deepcopy", "Copy once, before the loop. Then refresh the copy in place, as with load_state_dict.",
        calls=r"copy\.py:deepcopy$"),
    Habit("computing scikit-learn's metrics",
        "Collect the predictions, and compute the metrics once an epoch. With a label for each pixel, add up a "
        "confusion matrix instead: torch.bincount(classes * label + guess, minlength=classes**2).",
        calls=r"sklearn/metrics/(_classification|_ranking|_regression|cluster/)", during=("",)),
    Habit("searching a whole DataFrame",
        "Each comparison goes over all rows. Sort them out once, as with groups = dict(list(df.groupby('id'))), and "
        "look the group up.",
        calls=r"pandas/core/arraylike\.py:__eq__$|pandas/core/frame\.py:_getitem_bool_array$", text="=="),
    Habit("looking up rows in pandas",
        "Convert the columns once, with .to_numpy(), and index those arrays in place of the DataFrame.",
        calls=r"pandas/core/(indexing|frame|series|generic|base)\.py:"
        r"(__getitem__|__getattr__|iterrows|drop|values|to_numpy|astype)$"),
    Habit("reading whole arrays from an .npz file",
        "Each lookup by name reads the whole array again. Read them once: dict(np.load(path)).",
        calls=r"numpy/lib/_?npyio\w*\.py:__getitem__$", text=r"\]\["),
    Habit("opening an HDF5 file or an archive",
        "Open it once in each process, at the first item, and keep it open. If the data fits in memory, read it once.",
        calls=r"h5py/_hl/files\.py:(__init__|close)$|tarfile\.py:(open|_load)$|zipfile\S*:_RealGetContents$",
        text=r"^(?!.*\.load\()"),
    Habit("parsing numbers from text",
        "Convert the files once, with np.save, and read those with np.load.",
        calls=r"numpy/lib/_?npyio\w*\.py:(loadtxt|genfromtxt)$"),
    Habit("writing data as text",
        "Write it every few hundred steps, or append only what is new. Save tensors with torch.save.",
        calls=r"pandas/core/generic\.py:to_(csv|json|excel)$|(json|yaml)/__init__\.py:(safe_)?dump$|numpy/.*:savetxt$"),
    Habit("saving images",
        "Save them beside the model's work, with concurrent.futures.ThreadPoolExecutor. For PNG files, PIL's "
        "compress_level=1 is several times as fast.",
        calls=r"PIL/Image\.py:save$|imageio/.*:imwrite$", during=("",)),
    Habit("joining an array to itself",
        "That copies all that it holds so far. Append the pieces to a list, and join them once, after the loop.",
        text=r"^\s*([\w.]+) ?= ?\w+\.(cat|concat\w*|append|[hv]stack)\([\[(]?\1,", during=("",)),
    Habit("turning lists into tensors",
        "torch reads lists number by number, also where they hold arrays. Keep the data in arrays or tensors, and join "
        "those with torch.from_numpy(np.stack(rows)) or torch.stack(rows).",
        text=r"\btorch\.(tensor|as_tensor|[A-Za-z]*Tensor)\(", states=(sampler.PYTHON,), during=("",)),
    Habit("shuffling everything to pick a few",
        "Use np.random.default_rng().choice(n, k, replace=False), which draws only k numbers; or torch.randint, if an "
        "item may come twice.",
        text=r"\brandom\.choice\(.*replace ?= ?False|\b(permutation|randperm)\((?!.*device).*\)\[:"),
    Habit("drawing items with random.sample",
        "A deque is walked from its end for each item. Keep the items in a list or in arrays that are overwritten in "
        "turn, and draw positions with np.random.randint.",
        calls=r"random\.py:sample$", during=("",)),
    Habit("drawing items by their weights",
        "Each call adds up all of the weights again. Draw for many steps at once; or keep np.cumsum(weights), and look "
        "random numbers up in it with np.searchsorted.",
        text=r"\brandom\.choices?\(.*\b(p|weights) ?="),
    Habit("working on all of the data, for one item",
        "The line converts or summarises the whole dataset each time. Do that once, in __init__, and only index here.",
        text=r"^[^[]*\)\[(i|ix|idx|index|item)\]|\bself\.\w+\.(mean|std|min|max|unique)\(",
        during=(frames.LOADER,), inside="__getitem__"),
    Habit("inverting a matrix",
        "If it is the same in each step, invert it once. Otherwise use torch.linalg.solve in place of the inverse and "
        "its product.",
        text=r"\b(inverse|linalg\.p?inv)\(", states=(sampler.NATIVE,)),
    Habit("searching a list", "Build a dict from each item to its position once, and look the items up there.",
        text=r"\w\.index\(", states=(sampler.PYTHON,)),
    Habit("testing for membership", "If `in` looks through a list here, make that list a set, once.",
        text=r"\bif\b(?!.*\bfor\b).* in [\w.]+\s*([\]):]|$)", states=(sampler.PYTHON,)),
    Habit("sorting in Python", "To pick the best scores, use torch.topk on the tensor. Otherwise sort only once.",
        text=r"\bsorted\(", states=(sampler.PYTHON,)),
    Habit("filling a tensor on the CPU",
        "If it then goes to the device, make it there: pass device=..., or use torch.zeros_like or torch.randn_like.",
        text=r"^(?!.*device ?=)\s*([\w.]+ ?=|return) ?torch\.(zeros|ones|full|eye|randn?|randint|normal)\(",
        states=(sampler.NATIVE,), needs_a_device=True, during=("", frames.MODEL)),
]
# fmt: on


def _shows(habit: Habit, sample: Sample, calls: list[str]) -> bool:
    assert sample.place
    if sample.activity not in habit.during or not re.search(habit.text, sample.place.text):
        return False
    if habit.inside not in ("", sample.place.function):
        return False
    if habit.calls:
        return any(re.match(habit.calls, each) for each in calls)
    is_in_the_line = all(each.startswith(("numpy/", "pandas/")) for each in calls)
    return is_in_the_line and not sample.device_busy and sample.state in habit.states


def _add_what_was_seen_late(found: dict[Habit, list[Sample]], own: list[Sample]) -> None:
    """A sample waits for the GIL, and often gets it only at the next call of torch. Python ran before, not there."""
    for function in profile.by_function(own):
        inside = {id(each) for each in function if each.library_calls and each.state == sampler.PYTHON}
        late = [each for each in function if each.state == sampler.PYTHON and not each.library_calls]
        late = [each for each in late if each.place and "torch." in each.place.text]
        for habit, samples in found.items():
            seen = profile.total(each for each in samples if id(each) in inside)
            if habit.calls and seen > max(profile.total(function) / 4, profile.total(late) / 2):
                for others in found.values():
                    others[:] = [each for each in others if each not in late]
                samples += late
                break


def among(evidence: Evidence, samples: list[Sample], recur: bool = False) -> dict[Habit, list[Sample]]:
    """Costliest first. What an installed library does by itself is not the user's to rewrite."""
    own = [each for each in samples if each.place and frames.is_users(each.place.path)]
    evidence.add_texts(each.place for each in own)
    possible = [each for each in _HABITS if evidence.has_device or not each.needs_a_device]
    found: dict[Habit, list[Sample]] = {}
    for sample in own:
        calls = sample.library_calls
        runs_a_loop = any(re.search(r"/.*:(fit|train|learn|run)$", each) for each in calls)  # Not subprocess.run.
        is_regular = recur or sample.phase == STEPS or sample.activity == frames.LOADER
        if is_regular and not sample.device_busy and evidence.profile.repeating_line(sample):
            found.setdefault(REPEATING, []).append(sample)
        elif not runs_a_loop and (habit := next((each for each in possible if _shows(each, sample, calls)), None)):
            found.setdefault(habit, []).append(sample)
    _add_what_was_seen_late(found, own)
    return dict(sorted(((habit, own) for habit, own in found.items() if own), key=lambda pair: -profile.total(pair[1])))


def lines_of(evidence: Evidence, habit: Habit, samples: list[Sample]) -> list[list[Sample]]:
    """By the lines to edit, hottest first. A sample that came late lies at another line."""
    if habit is REPEATING:
        samples = [replace(each, place=evidence.profile.repeating_line(each)) for each in samples]
    return profile.by_line(each for each in samples if each.library_calls or not habit.calls)


def behind(evidence: Evidence, samples: list[Sample], recur: bool = False) -> tuple[Habit, list[Sample]] | None:
    """The one that takes most of their time. `recur` says that they come several times, though not in steps."""
    found = among(evidence, samples, recur).items()
    return next((pair for pair in found if profile.total(pair[1]) > profile.total(samples) / 2), None)
