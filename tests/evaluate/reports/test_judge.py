import asyncio
import json

import pytest

from snaffle.core.settings import Settings
from snaffle.evaluate import judge, summary
from snaffle.evaluate.trial import TRAJECTORY_FILE, VERIFIER_OUTPUT_FILE


def marks(*scores):
    return json.dumps(
        {name: {"reason": "So.", "score": n} for name, n in zip(judge.CRITERIA, scores, strict=False)}
    )


@pytest.fixture
def run(runs):
    made = runs().add("m", "1 0 E")
    step = {"source": "agent", "message": "I listed the files.", "reasoning_content": "private thought"}
    for trial in range(3):
        made.leave(TRAJECTORY_FILE, json.dumps({"steps": [step]}), trial)
        made.leave(VERIFIER_OUTPUT_FILE, "hidden answer", trial)
    return made


@pytest.fixture
def judged(run, host, model):
    def ask(*script, **options):
        model.add(*script)
        settings = Settings(model="openai-chat/scripted", base_url=model.url("openai-chat"))
        return asyncio.run(judge.judge_run(run.path, settings, host, **options))

    return ask


def test_five_scores_reach_the_summary_and_no_trial_is_judged_twice(run, judged, model):
    assert judged(f"Here:\n```json\n{marks(5, 4, 3, 2, 1)}\n```", marks(5, 5, 5, 5, 5)).endswith(": 2.")
    assert judged().endswith(": 0.")
    assert "75.0" in summary.write(run.path)
    found = json.loads((run.path / "summary.json").read_text())["setups"][0]["judge"]
    assert (found["overall"], found["trials"], found["criteria"]["efficiency"]) == (75, 2, 3)
    sent = str([request.body for request in model.requests])
    assert all(seen in sent for seen in ("I listed the files.", "check passed", "check failed"))
    assert not any(hidden in sent for hidden in ("private thought", "hidden answer"))


@pytest.mark.parametrize("bad", ["Fine work.", marks(5, 5), marks(9, 1, 1, 1, 1), marks(2.5, 1, 1, 1, 1)])
def test_an_unreadable_answer_is_asked_for_again_and_never_becomes_a_score(run, judged, bad):
    assert "1. Failed: 1. The answer could not be read" in judged(bad, marks(3, 3, 3, 3, 3), bad, bad)
    assert [bool(judge.load(folder).marks) for folder in run.folders[:2]] == [True, False]
    assert judged(marks(1, 1, 1, 1, 1)).endswith(": 1.")


def test_the_judge_stops_at_the_cap(judged):
    assert judged(max_cost=0).endswith("Left for lack of money: 2.")
