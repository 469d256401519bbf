"""Snapshots, detectors, the table of remedies, stored formats, and the gate's error rates."""

import random
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snaffle.core import events as ev
from snaffle.core.errors import UsageError
from snaffle.core.messages import Reply
from snaffle.core.tool import Invocation, Output
from snaffle.evaluate.stats import betting
from snaffle.evaluate.stats.metrics import pass_all, pass_any
from snaffle.evolve import exposure, page, sources
from snaffle.evolve.detectors import DETECTORS, detect
from snaffle.evolve.journal import Entries
from snaffle.evolve.library import write_folder
from snaffle.evolve.records import Finding, RoleCall
from snaffle.evolve.remedies import remedies, table
from snaffle.evolve.roles import verdict
from snaffle.evolve.screening import with_changes
from snaffle.evolve.snapshot import Snapshot, from_files
from snaffle.evolve.summary import summarise
from snaffle.harness.definition import load_harness
from snaffle.harness.lookup import MODULES, built_in

FORMATS = Path(__file__).parents[1] / "fixtures" / "formats"


def shipped(name, host):
    return sources.snapshot_of(sources.find(name, host), host)


@pytest.mark.parametrize("name", ["default", "minimal"])
def test_a_snapshot_is_the_same_harness(host, name):
    write_folder(host.workspace / "copy", shipped(name, host).files())
    assert load_harness("./copy", host.workspace, []).hash == load_harness(name, host.workspace, []).hash


VALUES = st.recursive(
    st.text() | st.booleans() | st.integers(-(2**62), 2**62), lambda inner: st.lists(inner, max_size=3)
)
PARAMS = st.dictionaries(st.text().filter(lambda key: key not in ("name", "calls")), VALUES, max_size=3)
SNAPSHOTS = st.dictionaries(st.sampled_from(["loop:a", "loop:b", "loop:b@text", "context:c.py"]), PARAMS).map(
    Snapshot
)


@given(SNAPSHOTS, SNAPSHOTS)
def test_a_snapshot_survives_its_file_and_a_patch_leads_to_its_target(one, other):
    assert tomllib.loads(one.files()["harness.toml"]) and from_files(one.files()) == one
    assert one.apply(one.patch_to(other)).files() == other.files()


@given(st.text() | st.sampled_from(["[loop]\nmechanisms = [{}]", "loop = 3", "[loop]\nparams = {a = nan}"]))
def test_any_text_is_a_harness_or_a_usage_error(text):
    try:
        snapshot = from_files({"harness.toml": text})
    except UsageError:
        return
    assert from_files(snapshot.files()) == snapshot


@given(st.text() | st.sampled_from(["[" * 100_000, '"\\ud800"', "```json\n{}\n```"]))
def test_any_answer_is_a_verdict_or_a_complaint(text):
    answer = verdict(RoleCall(role="judge", model="m", answer=text), dict[str, int])
    assert answer == {} or "could not be read" in answer


def step(command, text="ok", code=0, problem=""):
    call = Invocation("c", "Bash", {"command": command}, problem=problem)
    return [ev.Replied(Reply(command)), ev.CallFinished(call, Output(text, bool(code), exit_code=code))]


LOOK = [*step("cat a"), *step("ls")]
EDIT = step("sed -i s/a/b/ a")
DONE = ev.Finished("done", "Done.", changed=("a",))


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([*LOOK, *EDIT, *step("pytest 2>&1"), DONE], ""),
        ([ev.Replied(Reply("Use sed.")), DONE], "missing_call early_stop"),
        ([*LOOK, ev.Finished("done", "```\nls\n```")], "malformed_call"),
        ([*LOOK, *step("x", problem="No such tool."), DONE], "malformed_call"),
        ([*LOOK, ev.Replied(Reply("a", stop="length")), ev.Finished("failed")], "cut_reply"),
        ([*LOOK, ev.Replied(Reply(" ")), DONE], "empty_reply"),
        ([*step("ls") * 3, ev.Finished("budget", cause="max_turns")], "loop wasteful turn_limit"),
        ([*(e for n in "abcd" for e in step(n, "denied", 1)), DONE], "same_error ignored_failure"),
        ([*LOOK, *EDIT, ev.Finished("done")], "idle_edit unchecked"),
        ([*step("cat > a"), *step("pytest"), DONE], "blind_edit"),
        ([*step("cat b", "cat: b: No such file", 1), *LOOK, DONE], "wrong_path"),
        ([*LOOK, ev.Fired("observation", "cut_output"), DONE], "truncation"),
        ([*LOOK, *step("yes", "y" * 40_000), ev.Compacted("drop"), DONE], "flood overflow"),
        (LOOK, "timeout"),
    ],
)
def test_each_detector_fires_on_its_own_fault(events, expected):
    assert set(detect(events)) == set(expected.split())


def test_the_table_names_only_what_exists_and_uses_every_detector():
    assert {name for remedy in table() for name in remedy.when} == DETECTORS.keys()
    for remedy in table():
        assert {*remedy.mechanisms, *remedy.tune} <= set(built_in(remedy.module))


@pytest.mark.parametrize(("call_format", "other"), [("text", "native"), ("native", "text")])
def test_remedies_keep_the_defaults_parameters_and_order(host, call_format, other):
    findings = [Finding(id=task, task=task, group="all-fail", by=name) for name in DETECTORS for task in "ab"]
    start, default = shipped("minimal", host), shipped("default", host)
    made = with_changes(start, remedies(findings, start, call_format, MODULES)[::-1])
    for module in MODULES:
        keys = made.mechanisms(module)
        assert keys == [key for key in default.mechanisms(module) if key in keys]
        assert not any(key.endswith(f"@{other}") for key in keys)
    assert made.parts[f"loop:repeats@{call_format}"] == default.parts[f"loop:repeats@{call_format}"]
    assert not remedies(findings[::2], start, call_format, MODULES)


def test_the_stored_formats_of_version_1_open(host):
    summary = summarise(Entries(FORMATS / "campaign-1"))
    assert (summary.promoted, summary.finished, summary.result.gain.value) == (1, True, 1)
    assert b"Evolution curve" in page.render(summary)
    frozen = sources.find(str(FORMATS / "campaign-1"), host)
    assert frozen.intact and sources.snapshot_of(frozen, host).hash == summary.frozen.hash
    exposure.ledger(host).parent.mkdir(parents=True)
    exposure.ledger(host).write_bytes((FORMATS / "exposures-1.jsonl").read_bytes() + b'{"torn')
    tasks = Entries(FORMATS / "campaign-1").get("plan", dict)["splits"]["test"].values()
    assert [exposure.expose(host, name, "test", tasks) for name in ("a", "a", "b")] == [1, 1, 2]


@pytest.mark.parametrize(
    ("gain", "pairs", "low", "high"), [(0, 200, 0, 0.05), (0.2, 100, 0.85, 1), (0.1, 200, 0.6, 1)]
)
@pytest.mark.parametrize("candidates", [200, pytest.param(2000, marks=pytest.mark.slow)])
def test_R1_the_gate_accepts_at_the_promised_rates(gain, pairs, low, high, candidates):
    draws = random.Random(1)

    def differences():
        while True:
            rate = draws.betavariate(0.36, 0.32)
            yield (draws.random() < rate + gain * 0.68 / 0.32 * (1 - rate)) - (draws.random() < rate)

    share = (
        sum(betting.decide(differences(), pairs).verdict == "accepted" for _ in range(candidates))
        / candidates
    )
    print(f"+{gain:.0%} in {2 * pairs} rollouts: {share:.1%} of {candidates}")
    assert low <= share <= high


def test_R1_the_vectors_reproduce():
    vectors = {(6, 0): 15.326, (7, 0): 25.548, (11, 2): 18.297, (10, 10): 0.213, (0, 6): 0.078}
    assert {(w, n): round(betting.e_value([1] * w + [-1] * n), 3) for w, n in vectors} == vectors
    passes = [0] * 31 + [1] * 7 + [2] * 19 + [3] * 32
    means = [sum(f(3, c, k) for c in passes) / 89 for f, k in ((pass_any, 1), (pass_any, 3), (pass_all, 3))]
    assert [round(100 * mean, 2) for mean in means] == [52.81, 65.17, 35.96]
