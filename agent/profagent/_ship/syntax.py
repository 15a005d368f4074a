"""The syntax tree of a job's file."""

import ast
import warnings
from collections import Counter

MOST_LINES = 10_000  # A syntax tree takes a hundred times the memory of its text.
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def tree_of(lines: list[str]) -> ast.Module:
    """Empty for a file that is too long, or is for a newer Python than ours."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse("\n".join(lines).removeprefix("\ufeff") if len(lines) <= MOST_LINES else "")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _may_take_items(loop: ast.AST) -> bool:
    """Not if it only counts its turns, or only calls each layer."""
    if not isinstance(loop, ast.For):
        return True
    inside = [each for statement in loop.body for each in ast.walk(statement)]
    called = {each.func for each in inside if isinstance(each, ast.Call)}
    used = {each.id for each in inside if isinstance(each, ast.Name) and each not in called}
    return any(isinstance(each, ast.Name) and each.id in used for each in ast.walk(loop.target))


def loop_depths(lines: list[str]) -> Counter[int]:
    """In how many loops over items each line lies."""
    loops = (each for each in ast.walk(tree_of(lines)) if isinstance(each, _LOOPS) and _may_take_items(each))
    return Counter(line for each in loops for line in range(each.lineno, (each.end_lineno or 0) + 1))
