import json
import shutil
from pathlib import Path

import pytest

from snaffle.core.errors import UsageError
from snaffle.core.host import Host
from snaffle.evaluate import results
from snaffle.evaluate.local.plan import plan_for
from snaffle.evaluate.local.settings import is_accepted, load_settings
from snaffle.evaluate.readout import read_reward
from snaffle.evaluate.task import load_task
from snaffle.evaluate.taskset import load_tasks

FORMATS = Path(__file__).parents[2] / "fixtures" / "formats" / "eval-1"


def test_harbors_older_spellings_and_canaries(make_task):
    settings = 'version = "1.0"\nother = 1\n[environment]\nmemory = "2G"\nallow_internet = false\ngpus = 1\n'
    files = {"task.toml": settings.encode("utf-16"), "instruction.md": "<!-- a CANARY -->\n# Title\nGo.\n"}
    task = load_task(make_task(files=files))
    assert (task.memory_mb, task.network, task.features) == (2048, False, ("a GPU or TPU",))
    assert task.instruction == "# Title\nGo."


def test_a_wrong_value_is_named_with_its_line(make_task):
    with pytest.raises(UsageError, match=r"task\.toml, line 2: agent\.timeout_sec"):
        load_task(make_task(files={"task.toml": '[agent]\ntimeout_sec = "long"\n'}))


def test_the_hash_follows_content_and_not_place(make_task):
    same = {load_task(make_task(name)).hash for name in "ab"}
    assert len(same) == 1 and load_task(make_task("c", check="true")).hash not in same


def test_a_splits_file_overrides_the_tasks_own(make_task, host):
    make_task("a", metadata='split = "test"')
    make_task("b")
    assert [task.name for task in load_tasks("tasks", host, "test")] == ["a"]
    splits = shutil.copy(FORMATS / "splits.json", host.workspace / "tasks")
    assert [task.split for task in load_tasks("tasks", host)] == ["dev", "gate"]
    Path(splits).write_text(json.dumps({"dev": ["a"], "test": ["a"]}))
    with pytest.raises(UsageError, match="both dev and test"):
        load_tasks("tasks", host)


def test_a_task_reads_only_listed_variables_and_never_a_key(make_task, host):
    host.env |= {"MINE": "1", "OTHER": "2", "OPENAI_API_KEY": "3"}
    host.config_dir.mkdir(parents=True)
    (host.config_dir / "eval.toml").write_text('pass_env = ["MINE", "OPENAI_API_KEY"]')
    task = load_task(make_task(toml='env = { A = "${MINE}", B = "${OTHER:-x}", C = "${OPENAI_API_KEY:-y}" }'))
    assert [plan_for(task, host).layout.env[name] for name in "ABC"] == ["1", "x", "y"]


def test_a_link_cannot_bring_the_tests_into_the_build(make_task, host):
    folder = make_task(dockerfile="COPY link /app\n")
    (folder / "environment/link").symlink_to("../tests")
    with pytest.raises(UsageError, match="there is no link to copy"):
        plan_for(load_task(folder), host)


@pytest.mark.parametrize(
    ("name", "text", "reward"),
    [
        ("reward.txt", " 0.5\r\n", 0.5),
        ("reward.txt", "nan", None),
        ("reward.txt", "", None),
        ("reward.json", '{"speed": 0.2, "reward": 1}', 1),
        ("reward.json", '{"a": 1, "b": 0}', 0),
        ("reward.json", "{}", None),
    ],
)
def test_rewards(tmp_path, name, text, reward):
    (tmp_path / name).write_text(text)
    assert read_reward(tmp_path) == reward


def test_the_first_formats_still_open(tmp_path):
    (record,) = results.load(FORMATS / "run")
    assert (record.task, record.passed, results.load_job(FORMATS / "run").planned) == (
        "absent-guests",
        True,
        1,
    )
    host = Host(tmp_path, {"SNAFFLE_HOME": str(FORMATS)})
    assert load_settings(host).image("python:3.13").workdir == "/app"
    assert is_accepted(host, Path("/opt/tools/bin")) and not is_accepted(host, Path("/opt"))
