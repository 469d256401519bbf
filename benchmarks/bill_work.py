"""The work that `bill.py` replays: a project, and 100 steps in it that name no harness's tools.

The project is 20 modules of this Python's standard library. Each of ten rounds finds a function, reads it,
edits it, builds, mends what the build says, runs tests, adds a test and looks at the diff.
"""

import ast
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

TASK = "Make the main function of each small module in lib/ reject None with a TypeError, and add tests."
SMALL = "bisect colorsys fnmatch glob linecache netrc sched shlex queue textwrap".split()  # noqa: SIM905
LARGE = "argparse calendar configparser difflib ftplib ipaddress pprint shutil smtplib tarfile".split()  # noqa: SIM905


class Step(NamedTuple):
    say: str
    kind: str  # search, read, edit, write or run
    fields: dict
    needs: tuple[str, ...] = ()  # what the model must be shown, to take the steps that follow


def create(work: Path) -> list[Step]:
    (work / "lib").mkdir()
    for name in SMALL + LARGE:
        shutil.copy(Path(sysconfig.get_path("stdlib"), f"{name}.py"), work / "lib")
    (work / "tests").mkdir()
    (work / "tests/__init__.py").touch()
    shutil.copy(Path(__file__).with_name("bill_noise.py"), work / "build.py")
    return [step for number in range(10) for step in _round(work, number)]


def _round(work: Path, number: int) -> Iterator[Step]:
    small, large = f"lib/{SMALL[number]}.py", f"lib/{LARGE[number]}.py"
    name, line, old = _longest_function(work / small)
    indent = old.splitlines()[-1].removesuffix(old.splitlines()[-1].lstrip())
    head, _, last = old.rpartition("\n")
    guard = f'{indent}if value is None:\n{indent}    raise TypeError("{name} needs a value, not None")\n'
    mended = guard.replace("value is None", "None in locals().values()")
    needed = last.strip()
    _, model_line, model = _longest_function(work / large)

    yield Step(f"I'll find where `{name}` is defined.", "search", {"pattern": f"def {name}"}, (small,))
    yield Step("Reading the module.", "read", {"path": small}, (needed,))
    fields = {"path": large, "start": max(model_line - 20, 1), "count": 80}
    yield Step("Let me see how its neighbour does it.", "read", fields, (model.splitlines()[-1].strip(),))
    yield Step("Adding the check.", "edit", {"path": small, "old": old, "new": f"{head}\n{guard}{last}"})

    # A clean build in four rounds. In half of all rounds it fails, and goes on with other targets.
    targets, fails = 400 if number % 3 == 0 else 24, number % 2 == 0
    command = f"python3 build.py compile {targets}" + f" {small}:{line}" * fails
    said = f"{small}:{line}: error" if fails else "Build finished"
    yield Step("Now the build.", "run", {"command": command}, (said,))
    fields = {"path": small, "start": max(line - 10, 1), "count": 30}
    yield Step("`value` is not defined there. Let me look.", "read", fields, ("value is None",))
    yield Step("Checking every argument instead.", "edit", {"path": small, "old": guard, "new": mended})

    test = "\n".join(
        [f"import unittest\n\nfrom lib import {SMALL[number]}\n\n\nclass RejectsNone(unittest.TestCase):"]
        + [
            f"    def test_none_as_argument_{at}(self):\n        with self.assertRaises(TypeError):\n"
            f"            {SMALL[number]}.{name}({'1, ' * at}None)\n"
            for at in range(4)
        ]
    )
    yield Step("Adding tests.", "write", {"path": f"tests/test_{SMALL[number]}.py", "text": test})
    if number == 4:
        yield Step("The fixtures are missing.", "run", {"command": "python3 build.py fetch 300"}, ("Saved",))
    else:
        yield Step("Reviewing the change.", "run", {"command": f"git diff {small}"}, ("locals()",))
    # The whole suite in three rounds, and a failure in three.
    cases, fails = 240 if number in (1, 5, 9) else 16, number in (1, 4, 7)
    command = f"python3 build.py test {cases}" + f" {small}:{line}" * fails
    said = f"{small}:{line}: AssertionError" if fails else f"{cases} passed"
    yield Step("Running the tests.", "run", {"command": command}, (said,))


def _longest_function(path: Path) -> tuple[str, int, str]:
    """Its name, the line of its first statement, and that line with enough before it to occur only once."""
    text = path.read_text()
    functions = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    function = max(functions, key=lambda node: node.end_lineno - node.lineno)
    line, lines = function.body[bool(ast.get_docstring(function))].lineno, text.splitlines()
    quotes = ("\n".join(lines[line - count : line]) for count in range(3, line))
    return function.name, line, next(quote for quote in quotes if text.count(quote) == 1)
