"""Puts a model's Python into a module, whether it wrote the whole file or only some definitions."""

import ast
import itertools
import re

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# Not all of the standard library: `code`, `queue` and `time` are as often a variable or a function.
_USUAL_MODULES = {"csv", "functools", "itertools", "json", "math", "os", "re", "shutil", "subprocess", "sys"}
_WHOLE = 0.6  # of the old file's lines


def defined(tree: ast.Module) -> set[str]:
    return {node.name for node in tree.body if isinstance(node, _DEFINITIONS)}


def is_whole(new: str, old: str) -> bool:
    """Whether a text is long enough to be meant in place of the old one."""
    return len(new.strip().splitlines()) >= _WHOLE * len(old.strip().splitlines())


def with_imports(code: str, tree: ast.Module) -> str:
    """Adds each standard module that the code uses as `name.member` and mentions in no other way."""
    owners = [node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    names = {owner.id for owner in owners if isinstance(owner, ast.Name)} & _USUAL_MODULES
    missing = [name for name in sorted(names) if not re.search(rf"\b{name}\b(?!\.)|import {name}\.", code)]
    if not missing or code.startswith("#!") or "__future__" in code:
        return code
    return "".join(f"import {name}\n" for name in missing) + f"\n{code}"


def _span(node: ast.stmt) -> slice:
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
    return slice(first - 1, node.end_lineno)


def splice(old: str, old_tree: ast.Module, new: str, new_tree: ast.Module) -> str:
    """The module's new text. A part replaces the definitions of the same name, and adds the rest."""
    lines, new_lines = old.rstrip().split("\n"), new.rstrip().split("\n")
    shared = defined(old_tree) & defined(new_tree)
    if not old.strip() or ((shared or not defined(old_tree)) and is_whole(new, old)):
        return new
    imports, added, written = [], [], {}
    for node in new_tree.body:
        text = new_lines[_span(node)]
        if isinstance(node, _DEFINITIONS) and node.name in shared:
            written[node.name] = text
        elif isinstance(node, ast.Import | ast.ImportFrom):
            imports += text if text[0] not in lines else []
        elif isinstance(node, _DEFINITIONS):
            added += ["", "", *text]
    for node in reversed(old_tree.body):
        if isinstance(node, _DEFINITIONS) and node.name in written:
            lines[_span(node)] = written[node.name]
    # After the docstring and the imports that open the file, since `from __future__` must come first.
    head = [*itertools.takewhile(_is_preamble, old_tree.body)]
    at = (head[-1].end_lineno or 0) if head else int(old.startswith("#!"))
    return "\n".join([*lines[:at], *imports, *lines[at:], *added])


def _is_preamble(node: ast.stmt) -> bool:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or isinstance(node, ast.Import | ast.ImportFrom)
