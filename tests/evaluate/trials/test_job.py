import json
import signal

import pytest
from program import bash, call, wait_for

from snaffle.evaluate import results
from snaffle.evaluate.judge import CRITERIA
from snaffle.testing import Answer, Failure

pytestmark = pytest.mark.needs("bwrap")
KEY = "sk-test-0123456789abcdef"
PRICED = 'match = ["scripted"]\n[prices]\ninput = 1000\noutput = 0\n'
MECHANISM = """
import pathlib
from snaffle.harness.observation.fold_output import FoldOutput

pathlib.Path({marker!r}).parent.mkdir(parents=True, exist_ok=True)
pathlib.Path({marker!r}).touch()


class Mine(FoldOutput):
    pass
"""


def test_snaffle_works_inside_with_no_key_and_its_service_lives_on(evaluation, make_task, snaffle, tmp_path):
    fetch = "python3 -c 'import urllib.request as u; print(u.urlopen(\"http://localhost:8123/n\").read().decode())'"
    make_task(check=f"(kill -0 $(cat /app/pid) && {fetch} || echo 0) > /logs/verifier/reward.txt\n")
    marker = tmp_path / "marker"
    snaffle.write("mine/harness.toml", 'extends = "default"\n[observation]\nadd = ["mine.py"]\n')
    snaffle.write("mine/mine.py", MECHANISM.format(marker=str(marker)))
    snaffle.env["OPENAI_API_KEY"] = KEY
    serve = "echo 1 > n; echo $$ > pid; exec python3 -m http.server 8123"
    start = call("Process", action="start", command=serve, port=8123, keep=True)
    hunt = "cat /proc/*/environ | tr '\\0' ' '; find /.snaffle -path '*starter/*' -o -name 'xllama*' | wc -l"
    snaffle.model.add(start, bash(hunt), *["Done."] * 12)
    (record,) = evaluation(*snaffle.flags(), "--harness", "./mine")
    requests = snaffle.model.requests
    assert (record.passed, record.steps, record.calls_well_formed) == (True, len(requests), 2)
    assert requests[0].headers["authorization"] == f"Bearer {KEY}"
    log = [json.loads(line) for line in evaluation.read(record, "agent/log.jsonl").splitlines()]
    assert record.usage.input == sum(e["reply"]["usage"]["input"] for e in log if e["type"] == "Replied")
    assert [e for e in log if e["type"] == "CallFinished"][1]["output"]["text"].rstrip().endswith(" 0")
    assert record.harness_hash and record.profile_hash and not marker.exists()
    assert json.loads(evaluation.read(record, "agent/trajectory.json"))["agent"]["name"] == "snaffle"
    assert not [path for path in evaluation.out.rglob("*") if path.is_file() and KEY in path.read_text()]


def test_a_providers_failure_is_rerun_and_then_shown(evaluation, make_task, snaffle):
    make_task()
    snaffle.model.add(*[Failure(401, "Bad key.")] * 3)
    (record,) = evaluation(*snaffle.flags(), code=1)
    assert (record.reward, record.reruns, evaluation.summary["errors"]) == (None, 2, 1)
    assert "Bad key." in record.error and "Bad key." in evaluation.done.stderr
    snaffle.model.add("Done.")
    (record,) = evaluation(*snaffle.flags())
    assert (record.reward, record.reruns, record.error) == (0, 3, None)


def test_the_run_stops_within_its_budget_and_resumes(evaluation, make_task, snaffle):
    for name in "abc":
        make_task(name)
    flags = [*snaffle.flags(), "--harness", "minimal", "--max-budget-usd"]
    evaluation(*flags, 1, code=2)
    assert "price of openai-chat/scripted is unknown" in evaluation.done.stderr
    snaffle.write(".config/snaffle/profiles/priced.toml", PRICED, snaffle.home)
    assert evaluation(*flags, 0.01, code=3) == [] and not snaffle.model.requests
    snaffle.model.add(*["Done."] * 3)
    records = evaluation(*flags, 100)
    assert [record.cost for record in records] == pytest.approx([r.usage.input / 1000 for r in records])
    assert len(records) == 3 and records[0].cost > 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_repeats_no_finished_trial(evaluation, make_task, snaffle, tmp_path, number):
    make_task("a")
    make_task("b", dockerfile="WORKDIR /app\nENV SLOW=1\n")
    (gate := tmp_path / "gate").mkdir()
    flags = [
        "--agent",
        f'until [ -z "$SLOW" -o -e {gate}/open ]; do sleep 0.05; done',
        "--agent-folder",
        gate,
    ]
    run = snaffle.start("eval", "tasks", "--out", "out", *flags)
    wait_for(lambda: list(evaluation.out.glob("trials/*/b.1/config.json")), 90)
    evaluation(*flags, code=2)
    assert "Another `snaffle eval`" in evaluation.done.stderr
    run.send_signal(number)
    run.communicate()
    assert run.returncode == (130 if number == signal.SIGINT else -9)
    (finished,) = results.load(evaluation.out)
    (gate / "open").touch()
    first, second = evaluation(*flags)
    assert first == finished and second.task == "b"


def test_the_time_cap_stops_running_trials(evaluation, make_task):
    make_task()
    assert evaluation("--agent", "sleep 60", "--max-time", 0.5, code=3) == []


def test_a_changed_task_is_not_mixed_into_a_run(evaluation, make_task):
    folder = make_task()
    evaluation("--agent", "nop")
    (folder / "instruction.md").write_text("Something else.")
    evaluation("--agent", "nop", code=2)
    assert "the task one has changed" in evaluation.done.stderr


def test_a_dry_run_shows_the_matrix_its_cost_and_what_is_excluded(evaluation, make_task, snaffle):
    make_task("a")
    make_task("b", dockerfile="ENTRYPOINT serve\n")
    snaffle.write(".config/snaffle/profiles/priced.toml", PRICED, snaffle.home)
    evaluation(*snaffle.flags(), "--harness", "default", "--harness", "minimal", "--trials", 2, "--dry-run")
    assert "4 trials: 1 task x 2 set-ups x 2 attempts" in evaluation.done.stdout
    assert "openai-chat/scripted minimal: roughly $96.00 to $4,800.00" in evaluation.done.stdout
    assert "Excluded b: environment/Dockerfile, line 2: ENTRYPOINT needs" in evaluation.done.stdout
    assert not evaluation.out.exists()


def test_only_a_dry_run_needs_no_folder(snaffle):
    arguments = ["eval", "starter:basic", "--agent", "nop", "--limit", 1]
    assert "1 trial" in snaffle(*arguments, "--dry-run").stdout
    assert "Give --out DIR" in snaffle(*arguments, code=2).stderr


def test_the_judge_flag_scores_a_finished_run_and_pays_once(evaluation, make_task, model):
    make_task()
    flags = ["--agent", "echo I looked around", "--trials", 2, *evaluation.snaffle.flags()]
    evaluation(*flags)
    model.add(*(json.dumps(dict.fromkeys(CRITERIA, score)) for score in (5, 3)))
    for judged in (2, 0):
        evaluation(*flags, "--judge", "openai-chat/wise")
        assert f"Trials judged by openai-chat/wise: {judged}." in evaluation.done.stderr
        assert evaluation.summary["setups"][0]["judge"]["overall"] == 75
    assert [(r.model, "I looked around" in r.text) for r in model.requests] == [("wise", True)] * 2
    assert "75.0" in evaluation.done.stdout


def test_a_resumed_judge_has_only_what_earlier_sittings_left(evaluation, make_task, model):
    make_task()
    model.add(*[Answer(json.dumps(dict.fromkeys(CRITERIA, 3)), input_tokens=1000)] * 2)
    evaluation.snaffle.write(".config/snaffle/profiles/priced.toml", PRICED, evaluation.snaffle.home)
    flags = ["--agent", "true", "--trials", 2, *evaluation.snaffle.flags()]
    for _ in range(2):
        evaluation(*flags, "--judge", "openai-chat/scripted", "--max-budget-usd", 0.5)
        assert "Left for lack of money: 1." in evaluation.done.stderr and len(model.requests) == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["antropic/x"], "Did you mean 'anthropic'?"),
        (["anthropic"], "needs a key"),
        (["llamacpp/x", "--max-budget-usd", 1], "price of llamacpp/x is unknown"),
    ],
)
def test_a_wrong_judge_is_refused_before_any_trial(evaluation, make_task, flags, words):
    make_task()
    assert not evaluation("--agent", "nop", "--judge", *flags, code=2)
    assert words in evaluation.done.stderr
