"""The build of the project in `bill_work.py`. It prints what CMake, pytest -v and a download do, and no more.

Usage: build.py compile|test|fetch COUNT [FILE:LINE], where the last is the place of a failure.
"""

import random
import sys

WORDS = "buffer codec config cursor event index lexer parser queue reader socket stream table token".split()  # noqa: SIM905
luck = random.Random(" ".join(sys.argv[1:]))


def name(parts=2):
    return "_".join(luck.sample(WORDS, parts))


def compile_(count, broken):
    for at in range(count):
        source = f"src/{name(1)}/{name()}.c"
        print(f"[{100 * (at + 1) // count:3}%] Building C object CMakeFiles/{name(1)}.dir/{source}.o")
        if at % 17 == 5:
            line, unused = luck.randrange(20, 900), name()
            print(f"{source}:{line}:9: warning: unused variable '{unused}' [-Wunused-variable]")
            print(f"{line:5} |     int {unused} = 0;\n      |         ^{'~' * (len(unused) - 1)}")
        if broken and at == count * 3 // 5:
            print(f"{broken}: error: name 'value' is not defined\n      |     if value is None:")
    print("make: *** [Makefile:91: all] Error 2" if broken else "Build finished")


def test(count, broken):
    print(f"{' test session starts ':=^80}\ncollected {count} items\n")
    for at in range(count):
        outcome = "FAILED" if broken and at == count // 2 else "PASSED"
        print(f"{f'tests/test_{name(1)}.py::test_{name(3)} {outcome}':73}[{100 * (at + 1) // count:3}%]")
    if broken:
        print(f"\n{' FAILURES ':=^80}")
        for _ in range(6):
            print(f"\n    def {name()}(self, {name(1)}):\n>       return self.{name()}({name(1)}, None)")
        print(f"E       AssertionError: TypeError not raised\n\n{broken}: AssertionError")
    print(f"{f' 1 failed, {count - 1} passed in 4.12s ' if broken else f' {count} passed in 4.12s ':=^80}")


def fetch(count, broken):
    for at in range(1, count + 1):
        print(
            f"\rfixtures.tar.gz {100 * at // count:3}% [{'=' * (30 * at // count):30}] {at / 10} MB", end=""
        )
    print("\nSaved fixtures.tar.gz")


if __name__ == "__main__":
    verb, count, *place = sys.argv[1:]
    {"compile": compile_, "test": test, "fetch": fetch}[verb](int(count), "".join(place))
    sys.exit(bool(place))
