"""Finds the code in a job's file that gets the same values each time it runs: in each call, or in each turn of a loop.

What is not known to stay the same counts as changing. Only a tensor's sizes are taken to stay.
"""

import ast
import re
from collections.abc import Callable, Iterator
from functools import cache

from .._records.archived import SameInputs
from . import writes
from .syntax import FUNCTIONS

# Their functions give the same result for the same arguments and files, but for those below.
_PACKAGES = re.compile(
    r"(torch(audio|vision|_geometric)?|numpy|scipy|pandas|einops|networkx|librosa|soundfile|cv2|PIL|nibabel|transformers"
    r"|tiktoken|math|itertools|re|json|yaml|csv|pickle|joblib|gzip|glob|pathlib|os\.(path|listdir|walk))(\.|$)"
    r"|(open|len|range|zip|enumerate|sorted|reversed|list|tuple|dict|set|str|int|float|bool|sum|min|max|abs|round)$"
)
_NEVER_THE_SAME = re.compile(
    r"(?i:rand|sampl|shuffle|perm(?!ute)|noise|dropout|distribut|save|dump|write|now|loader)|\.nn\.(init|[A-Z])"
    r"|\.(normal|uniform|multinomial|bernoulli|poisson|gumbel\w+|rvs|empty\w*|clone|copy|autograd|optim|cuda|\w*_grad)\b"
)
_LEARNS = re.compile(r"[Pp]arameter|requires_grad|Variable|optim|state_dict|\.(weight|bias|grad)\b")
_TO_BE_FILLED = re.compile(r"(\[\]|\{\})$|([\w.]*\.)?(list|dict|set|deque|\w+[dD]ict|zeros\w*|empty\w*)\(")
# Any other attribute may be a module's weight.
_STEADY_ATTRIBUTE = re.compile(r"(.*\.)?(args|opts?|cfg|config|hparams|FLAGS)\..*|.*\.(T|values|i?loc|edge_index)")
_SIZES = ("shape", "size", "device", "dtype", "ndim")
_SCOPES = (*FUNCTIONS, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_COMPUTING = (ast.Pass, ast.Call, ast.BinOp, ast.Compare, ast.Subscript, ast.For, *_COMPREHENSIONS)
Function = ast.FunctionDef | ast.AsyncFunctionDef


def _arguments(function: Function | ast.Lambda) -> set[str]:
    return {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}


def _imports(tree: ast.Module) -> dict[str, str]:
    found = {}
    for node in ast.walk(tree):
        for each in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if isinstance(node, ast.ImportFrom):
                found[each.asname or each.name] = f"{'.' * node.level}{node.module}.{each.name}"
            else:
                name = each.asname or each.name.partition(".")[0]
                found[name] = each.name if each.asname else name
    return found


def _assigned(tree: ast.Module, is_wanted: Callable[[str], object]) -> set[str]:
    found = (each for each in ast.walk(tree) if isinstance(each, ast.Assign) and is_wanted(ast.unparse(each.value)))
    return {writes.root(each) for statement in found for target in statement.targets for each in ast.walk(target)}


def _learning(tree: ast.Module) -> set[str]:
    """An optimizer changes these, though no line does."""
    calls = (each for each in ast.walk(tree) if isinstance(each, ast.Call) and _LEARNS.search(ast.unparse(each.func)))
    return _assigned(tree, _LEARNS.search) | {writes.root(each) for call in calls for each in ast.walk(call)}


class _File:
    def __init__(self, tree: ast.Module) -> None:
        self.imports, self.learning = _imports(tree), _learning(tree)
        self.functions = {each.name: each for each in tree.body if isinstance(each, FUNCTIONS)}
        self.is_pure: dict[Function, bool] = {}
        self.attributes, self.saved = cache(self._attributes), writes.saved_files(tree)
        # Any call may change these.
        self.unstable = _assigned(tree, _TO_BE_FILLED.match)
        for each in ast.walk(tree):
            if isinstance(each, ast.Global | ast.Nonlocal):
                self.unstable.update(each.names)
            elif isinstance(each, (*FUNCTIONS, ast.Lambda)) and getattr(each, "name", "") != "__init__":
                self.unstable |= writes.in_place(each) - writes.bound(each) - _arguments(each)
            elif (
                isinstance(each, ast.Attribute)
                and isinstance(each.ctx, ast.Store)
                and ast.unparse(each.value) != "self"
            ):
                self.unstable.add(f"self.{each.attr}")
        top = [each for each in tree.body if not isinstance(each, _SCOPES)]
        loops = (each for statement in top for each in ast.walk(statement) if isinstance(each, ast.For | ast.While))
        in_loops = {name for each in loops for name in writes.bound(each) | writes.in_place(each)}
        self.constants = {name for each in top for name in writes.bound(each)} - in_loops - self.unstable

    def _attributes(self, kind: ast.ClassDef | None) -> set[str]:
        """Those that only __init__ sets."""
        found = set()
        for method in (each for each in getattr(kind, "body", ()) if getattr(each, "name", "") == "__init__"):
            for node in ast.walk(method):
                match node:
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        found.add(f"self.{name}")
                    case ast.Call(ast.Attribute(attr="register_buffer"), [ast.Constant(name), *_]):
                        found.add(f"self.{name!s}")
        return found - self.unstable


class _Run:
    """Follows statements in their order. `same` holds the variables whose values are the same each time."""

    def __init__(self, file: _File, kind: ast.ClassDef | None, same: set[str]) -> None:
        self.file, self.kind, self.same = file, kind, same - file.learning
        self.made: dict[str, list[ast.stmt]] = {}  # The statements that built each variable, during this run.
        self.aliases: set[str] = set()  # Of those, the ones that may be another name for something older.
        self.is_a_trial = False  # It ends at the first statement that changes.
        self.found: list[ast.stmt] = []
        self.changing: list[tuple[ast.stmt, list[str]]] = []  # With the calls in each that are the same even so.
        self.spoiled: set[ast.stmt] = set()  # Their result is changed afterwards, so it cannot be kept.

    def _own_functions(self) -> dict[str, Function]:
        methods = (each for each in getattr(self.kind, "body", ()) if isinstance(each, FUNCTIONS))
        return self.file.functions | {f"self.{each.name}": each for each in methods}

    def _is_pure(self, function: Function) -> bool:
        known, kind = self.file.is_pure, None if function in self.file.functions.values() else self.kind
        if function not in known:
            known[function] = False  # For a recursive one.
            run = _of_a_call(self.file, kind, function, _arguments(function) - {"self"})
            known[function] = run.stays_the_same(function.body)
        return known[function]

    def _may_call(self, called: ast.expr) -> bool:
        if function := self._own_functions().get(ast.unparse(called)):
            return self._is_pure(function)
        first, dot, rest = ast.unparse(called).partition(".")
        name = f"{self.file.imports.get(first, first)}{dot}{rest}"
        if re.fullmatch(r"[\w.]+", name) and (first in self.file.imports or not rest):
            return bool(_PACKAGES.match(name)) and not _NEVER_THE_SAME.search(name)
        if not isinstance(called, ast.Attribute) or not self.is_same(called.value):
            return False
        has_a_state = not self._is_new(called.value) or _NEVER_THE_SAME.search(f".{called.attr.rstrip('_')}")
        return bool(writes.READING_METHOD.fullmatch(called.attr)) or not has_a_state

    def _is_new(self, value: ast.expr) -> bool:
        """No earlier run has had it, so it has no state from that."""
        name = writes.root(value)
        return not name or name in self.file.imports or (name in self.made and name not in self.aliases)

    def is_same(self, node: ast.AST) -> bool:
        match node:
            case ast.Name(name):
                return name in self.same or bool(_PACKAGES.match(self.file.imports.get(name, name)))
            case ast.Constant() | ast.JoinedStr() if ast.unparse(node) in self.file.saved:
                return False
            case ast.Attribute(ast.Name("self"), name):
                return f"self.{name}" in self.same
            case ast.Attribute(ast.Name(), name) | ast.Call(ast.Attribute(ast.Name(), name)) if name in _SIZES:
                return True
            case ast.Attribute(owner):
                is_known = self._is_new(owner) or _STEADY_ATTRIBUTE.fullmatch(ast.unparse(node))
                return bool(is_known) and self.is_same(owner)
            case ast.Call(ast.Name("open"), [_, ast.Constant(mode), *_]) if "r" not in str(mode):
                return False
            case ast.Call(called, arguments, keywords):
                return self._may_call(called) and all(map(self.is_same, [*arguments, *keywords]))
            case ast.Lambda() | ast.Yield() | ast.YieldFrom() | ast.Await() | ast.NamedExpr():
                return False
        before = self.same
        if isinstance(node, _COMPREHENSIONS):
            self.same = before | writes.bound(node)
        is_same, self.same = all(map(self.is_same, ast.iter_child_nodes(node))), before
        return is_same

    def _same_calls(self, code: list[ast.expr]) -> list[str]:
        names: dict[str, bool] = {}
        before, self.same = self.same, self.same - {name for each in code for name in writes.bound(each)}
        for call in (each for part in code for each in ast.walk(part) if isinstance(each, ast.Call)):
            name = ast.unparse(call.func).rpartition(".")[2]
            names[name] = names.get(name, True) and self.is_same(call)
        self.same = before
        return [name for name, is_same in names.items() if is_same and name.isidentifier()]

    def _note(self, statement: ast.stmt, values: list[ast.expr], effects: list[ast.AST]) -> None:
        """`effects` are the parts of it that set or change variables."""
        bound = {name for each in effects for name in writes.bound(each)}
        changed = {name for each in effects for name in writes.in_place(each) if not self._is_a_function(name)}
        is_useful = bound or changed or not isinstance(statement, ast.Expr)
        if is_useful and all(map(self.is_same, values)) and changed <= self.made.keys() & self.same - self.aliases:
            self.aliases |= set() if all(map(self._is_new, values[:1])) else bound
            self._keep(statement, bound | changed)
        else:
            self.changing.append((statement, self._same_calls(values) * bool(is_useful)))
            self._forget(bound, changed)

    def _is_a_function(self, name: str) -> bool:
        return name in self.file.imports or name in self._own_functions() or bool(_PACKAGES.match(name))

    def _keep(self, statement: ast.stmt, names: set[str]) -> None:
        self.found.append(statement)
        self.same = self.same | names - self.file.learning
        self.made = self.made | {name: [*self.made.get(name, []), statement] for name in names}

    def _forget(self, bound: set[str], changed: set[str]) -> None:
        self.spoiled.update(each for name in changed for each in self.made.get(name, ()))
        self.same = self.same - bound - changed

    def _is_same_throughout(self, statement: ast.For | ast.If) -> bool:
        trial = _Run(self.file, self.kind, self.same)
        trial.made, trial.aliases = self.made, set(self.aliases)
        if isinstance(statement, ast.For):
            trial._note(statement, [statement.iter], [statement.target])
        else:
            trial._note(statement, [statement.test], [])
        if not trial.stays_the_same(statement.body + statement.orelse):
            return False
        self.aliases = trial.aliases
        self._keep(statement, {name for name, own in trial.made.items() if own is not self.made.get(name)})
        return True

    def stays_the_same(self, block: list[ast.stmt]) -> bool:
        self.is_a_trial = True
        return not self.follow(block).changing

    def _branches(self, statement: ast.stmt) -> None:
        """What a branch or a loop sets depends on whether it ran. A loop's turns have a run of their own."""
        self.changing.append((ast.Pass(lineno=statement.lineno, end_lineno=statement.lineno), []))
        before = self.same
        for name in ("body", "orelse") if isinstance(statement, ast.If | ast.Try) else ():
            self.follow(getattr(statement, name))
            self.same = before
        self._forget(writes.bound(statement), writes.in_place(statement))

    def follow(self, block: list[ast.stmt]) -> "_Run":
        for each in block:
            if self.is_a_trial and self.changing:
                break
            match each:
                case ast.Assign(targets, value):
                    indices = [e.slice for t in targets for e in ast.walk(t) if isinstance(e, ast.Subscript)]
                    self._note(each, [value, *indices], list(targets))
                case ast.AugAssign(target, _, value):
                    self._note(each, [value, target], [ast.AugAssign(target, ast.Add(), ast.Constant(0))])
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._note(each, [value], [target])
                case ast.Return(ast.expr() as value):
                    self._note(each, [value], [])
                case ast.Expr(value) if not isinstance(value, ast.Constant):
                    self._note(each, [value], [each])
                case ast.With(items, body):
                    head = ast.Pass(lineno=each.lineno, end_lineno=items[-1].context_expr.end_lineno)
                    names = [item.optional_vars for item in items if item.optional_vars]
                    self._note(head, [item.context_expr for item in items], list(names))
                    self.follow(body)
                case ast.Expr() | ast.Assert() | ast.Raise() | ast.Import() | ast.ImportFrom() | ast.Continue():
                    pass
                case ast.For() | ast.If() if self._is_same_throughout(each):
                    pass
                case _:
                    self._branches(each)
        return self

    def repeats(self, path: str) -> Iterator[SameInputs]:
        """A line may hold several statements. One that computes nothing has only the samples of those before it."""
        mixed = {line for each, _ in self.changing for line in range(each.lineno, (each.end_lineno or 0) + 1)}
        for each in self.found:
            computes = any(isinstance(e, _COMPUTING) for e in ast.walk(each))
            if computes and each not in self.spoiled and mixed.isdisjoint((each.lineno, each.end_lineno)):
                yield SameInputs(path, each.lineno, each.end_lineno or 0)
        for each, calls in self.changing:
            if calls:
                yield SameInputs(path, each.lineno, each.end_lineno or 0, tuple(name[:100] for name in calls[:8]))


def _of_a_call(file: _File, kind: ast.ClassDef | None, function: Function, given: set[str]) -> _Run:
    outside = file.constants - writes.bound(function) - _arguments(function)
    return _Run(file, kind, outside | given | file.attributes(kind))


def _of_a_turn(file: _File, kind: ast.ClassDef | None, loop: ast.For | ast.While) -> _Run:
    read = {each.id for each in ast.walk(loop) if isinstance(each, ast.Name)} - {"self"} - file.imports.keys()
    written = writes.bound(loop) | writes.in_place(loop) | file.unstable
    run = _Run(file, kind, (read | file.attributes(kind)) - written)
    run.changing.append((ast.Pass(lineno=loop.lineno, end_lineno=loop.lineno), []))  # The body may share its line.
    return run


def _may_turn_only_once(loop: ast.AST) -> bool:
    """As one does that tries again after a failure."""
    inside = list(ast.walk(loop))
    trains = any(isinstance(each, ast.Attribute) and each.attr in ("backward", "step") for each in inside)
    return not trains and any(isinstance(each, ast.Break | ast.Return) for each in inside)


def _runs(file: _File, node: ast.AST, kind: ast.ClassDef | None) -> Iterator[_Run]:
    for each in ast.iter_child_nodes(node):
        if isinstance(each, ast.For | ast.While) and not _may_turn_only_once(each):
            yield _of_a_turn(file, kind, each).follow(each.body)
        elif isinstance(each, FUNCTIONS) and not any(isinstance(e, ast.Yield | ast.YieldFrom) for e in ast.walk(each)):
            yield _of_a_call(file, kind, each, set()).follow(each.body)
        if not isinstance(each, ast.expr):
            yield from _runs(file, each, each if isinstance(each, ast.ClassDef) else kind)


def in_file(path: str, tree: ast.Module) -> list[SameInputs]:
    try:
        return list(dict.fromkeys(each for run in _runs(_File(tree), tree, None) for each in run.repeats(path)))
    except RecursionError:
        return []
