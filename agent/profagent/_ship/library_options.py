"""Finds what a library calls the settings that advice may change, in the signatures of the functions that ran."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from .._probe import frames
from .._records.archived import Frame, LibraryOption, OptionKind
from . import syntax

Defaults = dict[str, ast.expr]

LEAST_SHARE = 0.02  # Of a process's samples.
_OTHER_DATA = r"(eval|val|valid|validation|test|predict)"
_NAMES: dict[OptionKind, str] = {
    "batch": r"(train(ing)?_)?((mini_?)?batch_?size|mb_size)|bs",
    "evaluation batch": rf"{_OTHER_DATA}_(batch_?size|mb_size|bs)|batch_size_{_OTHER_DATA}",
    "workers": r"((data_?)?loader_)?(num_|n_)?workers",
    "optimizer": r"opt(im|imizer)?_(kwargs|params|args)",
    "cache": r"cached?|cache_(data|dataset|images)",
    "evaluation": rf"(check_)?{_OTHER_DATA}_(interval|every\w*|freq\w*|period)|n_batches_valid|validat(e|ion)|do_eval",
    "logging": r"(log|print|display|callback)_?(interval|every\w*|freq\w*|period)",
    "progress bar": r"\w*(progress_bars?|tqdm(_on|_batch)?)|(show_)?progress|verbose",
    "mixed precision": r"(use_|enable_)?(amp|mixed_precision)",
    "solver": r"method|(linear_)?solver|preconditioner",
}
_TURNED_ON = ("cache", "mixed precision")  # Only an argument whose default is False is sure to take True.
# Advice knows the options of some of these by heart, and the others take none that matter.
_KNOWN = re.compile(
    r"(torch|lightning|pytorch_lightning|accelerate|numpy|scipy|pandas|tqdm|joblib)/|transformers/trainer"
)


def frames_to_read(sums: Iterable[tuple[frames.Stack, float]], origins: Iterable[frames.Stack]) -> set[Frame]:
    """Those of libraries that made a loader or an optimizer, and those of files that took some time."""
    stacks, seconds = list(sums), Counter[str]()
    for stack, own in stacks:
        for path in {frame[0] for frame in stack}:
            seconds[path] += round(own * 1000)
    least = LEAST_SHARE * 1000 * sum(own for _, own in stacks)
    found = {frame for stack, _ in stacks for frame in stack if seconds[frame[0]] >= least and frame[2] != "<module>"}
    found.update(*origins)
    return {
        each for each in found if frames.is_installed(each[0]) and not _KNOWN.match(frames.in_library(each[0]) or "")
    }


def _with_defaults(function: ast.FunctionDef | ast.AsyncFunctionDef) -> Defaults:
    """An argument without one is mostly handed on inside the library, and is not the user's to give."""
    given = function.args
    by_position = reversed(list(zip(reversed(given.args), reversed(given.defaults), strict=False)))
    pairs = (*by_position, *zip(given.kwonlyargs, given.kw_defaults, strict=True))
    return {each.arg: default for each, default in pairs if default}


def _of_constructor(kind: ast.ClassDef) -> Defaults:
    for each in kind.body:
        if isinstance(each, ast.FunctionDef) and each.name == "__init__":
            return _with_defaults(each)
    fields = (each for each in kind.body if isinstance(each, ast.AnnAssign) and kind.decorator_list)  # A dataclass's.
    return {each.target.id: each.value for each in fields if isinstance(each.target, ast.Name) and each.value}


def _arguments(tree: ast.Module) -> Iterator[tuple[ast.stmt, str, Defaults]]:
    """Code, a public function or class whose arguments reach it, and those."""
    for each in tree.body:
        if isinstance(each, syntax.FUNCTIONS) and not each.name.startswith("_"):
            yield each, each.name, _with_defaults(each)
        elif isinstance(each, ast.ClassDef) and not each.name.startswith("_"):
            for method in each.body:
                if isinstance(method, syntax.FUNCTIONS) and (method.name == "__call__" or method.name[0] != "_"):
                    yield method, f"{each.name}.{method.name}", _with_defaults(method)
            yield each, each.name, _of_constructor(each)


def in_file(path: str, lines: list[str]) -> list[LibraryOption]:
    """A method's come before those of its class."""
    return [
        LibraryOption(kind, name[:100], owner[:200], path, code.lineno, code.end_lineno or 0)
        for code, owner, defaults in _arguments(syntax.tree_of(lines))
        for name, default in defaults.items()
        for kind, pattern in _NAMES.items()
        if re.fullmatch(pattern, name) and (kind not in _TURNED_ON or getattr(default, "value", None) is False)
    ]
