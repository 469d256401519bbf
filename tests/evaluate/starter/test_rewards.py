import random

import pytest

from snaffle.evaluate.starter.source import categories

pytestmark = pytest.mark.needs("bwrap", "git")

NAMES = [task.name for category in categories(None) for task in category.tasks]
SAMPLE = random.Random(0).sample(NAMES, 10)


@pytest.mark.parametrize(
    "name", [name if name in SAMPLE else pytest.param(name, marks=pytest.mark.slow) for name in NAMES]
)
def test_the_solution_scores_one_and_doing_nothing_scores_zero(attempt, name):
    reward, output = attempt(name, "/solution/solve.sh")
    assert reward == 1, output
    assert attempt(name, "true")[0] == 0
