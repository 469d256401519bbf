import ast
from pathlib import Path

import snaffle
from snaffle.core.events import CallStarted, Replied
from snaffle.core.observers import Observers, skips


def test_an_override_is_given_what_its_base_skips():
    class Base:
        @skips(Replied)
        def observe(self, event): ...

    class Own(Base):
        def observe(self, event): ...

    base, own = Base().observe, Own().observe
    wanting = Observers([base, own])
    assert (wanting[Replied], wanting[CallStarted]) == ([own], [base, own])


def test_no_observer_looks_for_a_kind_that_it_skips():
    sources = (path.read_text("utf-8") for path in Path(snaffle.__file__).parent.rglob("*.py"))
    marked = [
        (node, {kind.id for kind in mark.args})
        for source in sources
        if "@skips(" in source
        for node in ast.walk(ast.parse(source))
        for mark in getattr(node, "decorator_list", ())
        if ast.unparse(mark).startswith("skips(")
    ]
    assert marked
    for function, skipped in marked:
        named = {node.id for line in function.body for node in ast.walk(line) if isinstance(node, ast.Name)}
        assert skipped.isdisjoint(named), ast.unparse(function)
