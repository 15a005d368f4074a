"""The loops in a job's file, and whether one turn needs the result of another."""

import ast

from .._records.archived import SourceLoop

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_COLLECTS = ("append", "extend", "add", "update")
_JOINS = ("cat", "concat", "concatenate", "max", "min", "maximum", "minimum")
_DESCRIBES = ("shape", "size", "device", "dtype")


def _inside(loop: ast.For) -> list[ast.AST]:
    return [each for statement in loop.body for each in ast.walk(statement)]


def _takes_items(loop: ast.AST) -> bool:
    """Not if it only counts its turns, or only calls each layer."""
    if not isinstance(loop, ast.For):
        return True
    inside = _inside(loop)
    called = {each.func for each in inside if isinstance(each, ast.Call)}
    used = {each.id for each in inside if isinstance(each, ast.Name) and each not in called}
    return any(isinstance(each, ast.Name) and each.id in used for each in ast.walk(loop.target))


def _variable(node: ast.AST) -> str:
    """As "self.state". Empty for anything else."""
    if isinstance(node, ast.Attribute):
        return (owner := _variable(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _terms(value: ast.expr) -> list[ast.expr]:
    """Those of a sum, or what is joined."""
    if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add | ast.Sub | ast.BitOr):
        return _terms(value.left) + _terms(value.right)
    if isinstance(value, ast.Call) and _variable(value.func).rpartition(".")[2] in _JOINS:
        return [each for argument in value.args for each in getattr(argument, "elts", [argument])]
    return [value]


def _is_part_of(name: str, variable: str) -> bool:
    return f"{name}.".startswith(f"{variable}.")


class _Turn(ast.NodeVisitor):
    """Follows one turn in the order in which it runs. A variable comes with its index, where that differs by turn."""

    def __init__(self) -> None:
        self.own: set[str] = set()  # Set in this turn so far.
        self.inherited: set[tuple[str, str]] = set()  # Read before that.
        self.written: set[tuple[str, str]] = set()

    def follow(self, *nodes: ast.AST | None) -> None:
        for each in filter(None, nodes):
            self.visit(each)

    def _access(self, node: ast.AST, is_read: bool) -> None:
        index = ""
        if isinstance(node, ast.Subscript):
            self.visit(node.slice)
            index = ast.dump(node.slice) * any(_variable(each) in self.own for each in ast.walk(node.slice))
            node = node.value
        if not (name := _variable(node)):
            self.generic_visit(node) if isinstance(node, ast.Attribute) else self.visit(node)
        elif not is_read:
            self.written.add((name, index))
        elif name.rpartition(".")[2] not in _DESCRIBES and not any(_is_part_of(name, each) for each in self.own):
            self.inherited.add((name, index))

    def visit_Name(self, node: ast.Name | ast.Attribute) -> None:
        self._access(node, is_read=isinstance(node.ctx, ast.Load))
        if isinstance(node.ctx, ast.Store) and _variable(node):
            self.own.add(_variable(node))

    visit_Attribute = visit_Name

    def visit_Subscript(self, node: ast.Subscript) -> None:
        self._access(node, is_read=isinstance(node.ctx, ast.Load))

    def visit_Assign(self, node: ast.Assign) -> None:
        terms = _terms(node.value)
        others = [each for each in terms if not _variable(each) or _variable(each) != _variable(node.targets[0])]
        self.follow(*others)
        if others == terms:
            self.follow(*node.targets)
        else:
            self._access(node.targets[0], is_read=False)

    def visit_AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr) -> None:
        self.follow(node.value, node.target)

    visit_NamedExpr = visit_AnnAssign

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if not isinstance(node.value, ast.Constant):  # A counter is known in advance.
            self.visit(node.value)
            self._access(node.target, is_read=False)

    def visit_Call(self, node: ast.Call) -> None:
        owner, _, method = _variable(node.func).rpartition(".")
        if owner not in ("", "torch") and (method in _COLLECTS or method.endswith("_")):
            self.follow(*node.args, *node.keywords)
            self.written.add((owner, ""))
        else:
            self.generic_visit(node)

    def visit_If(self, node: ast.If) -> None:
        self.visit(node.test)
        before = set(self.own)
        self.follow(*node.body)
        in_one_branch, self.own = self.own, before
        self.follow(*node.orelse)
        self.own &= in_one_branch

    def visit_For(self, node: ast.For) -> None:
        self.follow(node.iter, node.target, *node.body)

    def visit_ListComp(self, node: ast.expr) -> None:
        parts = list(ast.iter_child_nodes(node))
        loops = [each for each in parts if isinstance(each, ast.comprehension)]
        self.follow(*(each for loop in loops for each in (loop.iter, loop.target, *loop.ifs)))
        self.follow(*(each for each in parts if each not in loops))

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp


def _is_independent(loop: ast.AST) -> bool:
    """Sums and lists of results are no link between turns. State that a called object keeps is not seen."""
    turn = _Turn()
    if isinstance(loop, ast.For):
        if any(isinstance(each, ast.Yield | ast.YieldFrom | ast.Await) for each in _inside(loop)):
            return False
        turn.follow(loop.target, *loop.body)
    else:
        turn.visit(loop)
    return not isinstance(loop, ast.While) and not any(
        _is_part_of(read, name) and (not index or index != at)
        for name, index in turn.written
        for read, at in turn.inherited
    )


def in_file(path: str, tree: ast.Module) -> list[SourceLoop]:
    loops = (each for each in ast.walk(tree) if isinstance(each, (ast.For, ast.While, *_COMPREHENSIONS)))
    try:
        return [
            SourceLoop(path, each.lineno, each.end_lineno or each.lineno, _takes_items(each), _is_independent(each))
            for each in loops
        ]
    except RecursionError:
        return []
