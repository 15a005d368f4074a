"""Finds the lines of the user's files that add a value to something that outlives a step: where memory may leak."""

import ast
import re
from collections import defaultdict
from typing import NamedTuple

from .syntax import FUNCTIONS

_ADDING = re.compile(r"append(left)?|extend|add|insert|put|setdefault|register_\w*hook")
_COUNT = re.compile(r"(?i)[._](n|num|count|size|seen|steps?|time|seconds|correct|tokens)$")
_GIVES_A_NUMBER = ("item", "float", "int", "len", "str", "round", "size", "numel", "time", "perf_counter", "monotonic")
_WITHOUT_GRAPH = re.compile(r"\.(item|detach|data)\b|\b(float|int)\(")
_ENDLESS_CACHE = re.compile(r"(functools\.)?(cache|lru_cache\((maxsize=)?None\))")
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


class Keeper(NamedTuple):
    line: int
    function: str
    is_local: bool  # The holder goes when the function returns, so it leaks only in the function that loops over steps.


def _called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _path(node: ast.AST) -> str:
    """'self.history' for `self.history[name]`, and '' for what no name leads to."""
    while isinstance(node, (ast.Subscript, ast.Call)):
        node = node.value if isinstance(node, ast.Subscript) else getattr(node.func, "value", node.func)
    return f"{_path(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _paths_in(value: ast.expr) -> set[str]:
    return {_path(each) for each in ast.walk(value) if isinstance(each, (ast.Name, ast.Attribute))}


def _is_small(value: ast.expr) -> bool:
    if isinstance(value, ast.Call):
        return _called_name(value) in _GIVES_A_NUMBER
    if isinstance(value, (ast.BinOp, ast.Tuple, ast.List, ast.Dict)):
        return all(_is_small(each) for each in ast.iter_child_nodes(value) if isinstance(each, ast.expr))
    return isinstance(value, (ast.Constant, ast.JoinedStr))


def _grows_a_total(holder: ast.expr, value: ast.expr) -> bool:
    """A sum of numbers does not grow. One of losses holds all their graphs, and a meter may be given those."""
    text, is_meter = ast.unparse(value), "." in _path(holder) and not _COUNT.search(_path(holder))
    is_sequence = text.startswith("[") or re.match(r"(\w+\.)?(cat|concat|concatenate|[hv]stack|append)\(", text)
    may_hold_a_graph = (is_meter or "loss" in text.lower()) and not _WITHOUT_GRAPH.search(text)
    return bool(is_sequence or may_hold_a_graph) and not _is_small(value)


def _holder(statement: ast.AST) -> ast.expr | None:
    """What the statement adds to, if it adds anything that may be large."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(holder, method), [*_, value])) if _ADDING.fullmatch(method):
            return None if _is_small(value) else holder
        case ast.AugAssign(holder, ast.Add(), value):
            return holder if _grows_a_total(holder, value) else None
        case ast.Assign([holder], ast.BinOp() | ast.Call() as value) if _path(holder) in _paths_in(value):
            return holder if _grows_a_total(holder, value.right if isinstance(value, ast.BinOp) else value) else None
        case ast.Assign([ast.Subscript(holder, ast.Name() | ast.Call() | ast.JoinedStr() | ast.Tuple())], value):
            return None if _is_small(value) else holder
    return None


class _Search:
    def __init__(self) -> None:
        self.found: list[tuple[ast.expr, ast.AST, ast.AST]] = []  # A holder, its function, and its innermost scope.
        self.assigned: dict[ast.AST, set[str]] = defaultdict(set)  # What each loop or function makes anew.
        self.caches: list[Keeper] = []

    def visit(self, node: ast.AST, function: ast.AST, scopes: tuple[ast.AST, ...]) -> None:
        """`scopes` are the function and the loops in it that hold the node."""
        for child in ast.iter_child_nodes(node):
            if isinstance(child, FUNCTIONS):
                endless = (each for each in child.decorator_list if _ENDLESS_CACHE.fullmatch(ast.unparse(each)))
                self.caches += [Keeper(each.lineno, child.name, False) for each in endless]
                if child.name != "__init__":
                    self.visit(child, child, (child,))
            elif isinstance(child, _LOOPS):
                self.visit(child, function, (*scopes, child))
            elif holder := _holder(child):
                self.found.append((holder, function, scopes[-1]))
            elif isinstance(child, (ast.Assign, ast.AnnAssign)):
                for target in child.targets if isinstance(child, ast.Assign) else [child.target]:
                    whole = (each for each in getattr(target, "elts", [target]) if not isinstance(each, ast.Subscript))
                    names = set(map(_path, whole))
                    for scope in scopes:
                        self.assigned[scope] |= names
            elif not isinstance(child, ast.expr):
                self.visit(child, function, scopes)

    def keepers(self) -> list[Keeper]:
        """Outside of loops and functions, a line runs only once."""
        return self.caches + [
            Keeper(holder.lineno, getattr(function, "name", "<module>"), _path(holder) in self.assigned[function])
            for holder, function, scope in self.found
            if not isinstance(scope, ast.Module) and _path(holder) not in self.assigned[scope]
        ]


def in_file(tree: ast.Module) -> list[Keeper]:
    search = _Search()
    try:
        search.visit(tree, tree, (tree,))
        return search.keepers()
    except RecursionError:
        return []
