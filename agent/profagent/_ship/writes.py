"""Which variables and files a piece of a job's source may change."""

import ast
import re
from collections.abc import Iterator

# Methods of arrays, tables, texts and paths that leave their object as it is, and whose result depends on nothing else.
READING_METHOD = re.compile(
    r"to|cuda|cpu|numpy|float|double|half|long|bool|int|astype|type(_as)?|tolist|to_(numpy|dict|list|dense|sparse\w*)"
    r"|to(array|dense|coo|csr|csc)|size|dim|numel|t|view|reshape|flatten|(un)?squeeze|permute|transpose|expand(_as)?"
    r"|repeat\w*[^_]|contiguous|sum|mean|std|var|median|quantile|a?min|a?max|arg(min|max|sort)|cumsum|cumprod|norm|abs"
    r"|pow|r?sqrt|exp|log|sin|cos|clamp|tri[lu]|diag|inverse|mm|matmul|dot|masked_fill|nonzero|unique|value_counts"
    r"|groupby|sort_values|fillna|dropna|keys|values|items|index|count|format|join|split|strip|lower|replace"
    r"|r?glob|iterdir|read_(text|bytes)"
)


def root(node: ast.AST) -> str:
    """ "rows" for rows[0].x, and "self.rows" for self.rows[0].x. Empty where no name leads to it."""
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self":
        return f"self.{node.attr}"
    if isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        return root(node.value)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):  # It may give a view.
        return root(node.func.value)
    return node.id if isinstance(node, ast.Name) else ""


def bound(code: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(code) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def _changed_by(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            yield node
        case ast.AugAssign(target) | ast.keyword("out", target):
            yield target
        case ast.Expr(ast.Call(args=arguments, func=called)) if not re.search("append|extend", ast.unparse(called)):
            yield from arguments  # A call whose result is dropped is made for what it does to them.
        case ast.Call(ast.Attribute(attr=method) as called) if not READING_METHOD.fullmatch(method):
            yield called
        case ast.Call(ast.Name() as called):
            yield called


def in_place(code: ast.AST) -> set[str]:
    """Whatever is called may have a state, so it counts too."""
    return {root(each) for node in ast.walk(code) for each in _changed_by(node)} - {""}


def saved_files(code: ast.AST) -> set[str]:
    """The arguments of the calls that save something, as they are spelled."""
    calls = (each for each in ast.walk(code) if isinstance(each, ast.Call))
    saving = (each for each in calls if re.search(r"(save|dump|write|to_csv)\w*$", ast.unparse(each.func)))
    return {ast.unparse(each) for call in saving for each in call.args}
