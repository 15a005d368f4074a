"""The syntax tree of a job's file."""

import ast
import warnings

MOST_LINES = 10_000  # A syntax tree takes a hundred times the memory of its text.
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def tree_of(lines: list[str]) -> ast.Module:
    """Empty for a file that is too long, or is for a newer Python than ours."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse("\n".join(lines).removeprefix("\ufeff") if len(lines) <= MOST_LINES else "")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])
