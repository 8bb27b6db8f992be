"""Writes the statements that a check advises into Python source."""

from __future__ import annotations

import ast
import builtins
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LEAVERS = (ast.Return, ast.Raise, ast.Break, ast.Continue)


@dataclass(frozen=True)
class Edit:
    """A statement to add before or after the one that holds a line. `fallback` needs fewer variables than `code`.

    Where `place` is "loop_end", it goes last in the loop around that one, if there is any.
    Where it is "assign", `code` is a new variable, which is to keep the result of the call on that line.
    """

    line: int
    place: str
    code: str
    fallback: str | None


def split_lines(text: str) -> list[str]:
    """Splits where Python does, which is not at a form feed, and keeps the endings."""
    return io.StringIO(text, newline="").readlines()


def _first_line(statement: ast.stmt) -> int:
    decorators: list[ast.expr] = getattr(statement, "decorator_list", [])
    return decorators[0].lineno if decorators else statement.lineno


def _statements_around(node: ast.AST, line: int) -> list[ast.stmt]:
    """The statements that hold the line, from the outermost in."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            if found := _statements_around(child, line):
                return found
        elif _first_line(child) <= line <= (child.end_lineno or 0):
            return [child, *_statements_around(child, line)]
    return []


def _bindings(scope: ast.AST) -> Iterator[tuple[str, int]]:
    """Each name that a scope binds, with the line that does it."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, node.lineno
        elif isinstance(node, ast.arg):
            yield node.arg, 0
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from (((alias.asname or alias.name).split(".")[0], node.lineno) for alias in node.names)
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            yield node.name, node.lineno
        elif not isinstance(node, ast.Lambda):
            yield from _bindings(node)


def _visible_names(module: ast.Module, around: list[ast.stmt], line: int) -> set[str]:
    """The innermost scope counts only what it has bound before the line."""
    *outer, inner = [module, *(statement for statement in around[:-1] if isinstance(statement, FUNCTIONS))]
    names = {name for scope in outer for name, _ in _bindings(scope)} | set(dir(builtins))
    local = list(_bindings(inner))
    return (names - {name for name, _ in local}) | {name for name, bound in local if bound < line}


def _names(tree: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _names_needed(code: str) -> set[str]:
    tree = ast.parse(code)
    return _names(tree, ast.Load) - _names(tree, ast.Store)


def _indentation(lines: list[str], statement: ast.stmt) -> str | None:
    """None if another statement cannot stand beside this one, as in `if a: b` or at an `elif`."""
    text = lines[statement.lineno - 1].encode()
    lead, rest = text[: statement.col_offset], text[statement.col_offset :]
    return None if lead.strip() or (isinstance(statement, ast.If) and rest.startswith(b"elif")) else lead.decode()


def _to_end_of_loop(around: list[ast.stmt]) -> list[ast.stmt]:
    """Goes from a statement to the last one of the innermost loop around it, within its function."""
    for depth, outer in reversed(list(enumerate(around[:-1]))):
        if isinstance(outer, FUNCTIONS):
            break
        if isinstance(outer, ast.For | ast.While):
            return [*around[: depth + 1], outer.body[-1]]
    return around


def _insertion(module: ast.Module, lines: list[str], edit: Edit) -> tuple[int, str] | None:
    """The number of lines that come before the edit, and its text. None if it cannot be written there."""
    around = _statements_around(module, edit.line)
    if edit.place == "loop_end":
        around = _to_end_of_loop(around)
    while around and _indentation(lines, around[-1]) is None:
        around.pop()
    if not around:
        return None
    statement = around[-1]
    # Such as `x = x @ w` or `return x @ w`, after which the tensor that the edit means has no name.
    rebinds = _names_needed(edit.code) & {name for name, _ in _bindings(statement)} & _names(statement, ast.Load)
    after = edit.place != "before" and not rebinds and not isinstance(statement, LEAVERS)
    index = (statement.end_lineno or 0) if after else _first_line(statement) - 1
    visible = _visible_names(module, around, index + 1)
    code = next(
        (code for code in (edit.code, edit.fallback) if code and _names_needed(code) <= visible | {"torch"}), None
    )
    if not code:
        return None
    ending = "\r\n" if lines[0].endswith("\r\n") else "\n"
    added = [] if _names_needed(code) <= visible else ["import torch"]
    added += ast.unparse(ast.parse(code)).splitlines() if code.startswith("for ") else [code]
    lead = ending if index and not lines[index - 1].endswith(("\n", "\r")) else ""
    return index, lead + "".join(f"{_indentation(lines, statement)}{text}{ending}" for text in added)


def _with_new_names(source: str, edits: list[Edit]) -> list[Edit]:
    """Renames the variables that the edits bring in, where the source has a use for those words already."""
    module = ast.parse(source)
    taken = _names(module, ast.expr_context) | {node.arg for node in ast.walk(module) if isinstance(node, ast.arg)}
    brought = {name for edit in edits for name in _names(ast.parse(edit.code), ast.Store)}
    brought |= {edit.code for edit in edits if edit.place == "assign"}
    for name in brought & taken:
        free = next(word for number in itertools.count(2) if (word := f"{name}{number}") not in taken)
        edits = [replace(edit, code=re.sub(rf"(?<![\w.]){name}\b", free, edit.code)) for edit in edits]
    return edits


def _assign(source: str, edits: list[Edit]) -> str:
    """Keeps the results of calls that stand alone as statements. No line moves."""
    module, lines = ast.parse(source), split_lines(source)
    for edit in {edit.line: edit for edit in edits if edit.place == "assign"}.values():
        statement = [module, *_statements_around(module, edit.line)][-1]
        if isinstance(statement, ast.Expr) and statement.lineno == edit.line:
            text, at = lines[edit.line - 1].encode(), statement.col_offset
            lines[edit.line - 1] = f"{text[:at].decode()}{edit.code} = {text[at:].decode()}"
    return "".join(lines)


def apply(source: str, edits: Iterable[Edit]) -> str:
    """Leaves out the edits that cannot be written, and those that are there already."""
    mark = "\ufeff" if source.startswith("\ufeff") else ""
    source = source.removeprefix(mark)
    edits = _with_new_names(source, list(edits))
    source = _assign(source, edits)
    module, lines = ast.parse(source), split_lines(source)
    insertions = {found for edit in edits if edit.place != "assign" and (found := _insertion(module, lines, edit))}
    for index, text in sorted(insertions, reverse=True):
        if text not in lines[max(index - 1, 0) : index + 1]:
            lines.insert(index, text)
    return mark + "".join(lines)
