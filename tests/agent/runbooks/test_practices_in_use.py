import json
import sys
from pathlib import Path

import pytest
from program import bash, call

EXAMPLES = Path(__file__).parents[3] / "examples/practices"


@pytest.fixture
def mine(snaffle):
    """Saves one of the user's own practices."""
    return lambda name, text: snaffle.write(f".config/snaffle/practices/{name}.yaml", text, snaffle.home)


def fired(snaffle):
    return [(e["mechanism"], e["detail"]) for e in snaffle.events("Fired") if e["module"] == "practice"]


def test_the_agent_proposes_and_only_a_person_makes_it_active(snaffle, model):
    lesson = call("Practice", id="use-uv", text="Install with uv.", trigger=["install*", "package"])
    adopt = bash(f"{sys.executable} -m snaffle practices adopt use-uv")
    snaffle.ask("--yes", script=[lesson, adopt, "Noted."])
    assert "Only a person can adopt" in model.requests[-1].last
    snaffle.ask("--yes", prompt="Install it.", script=["Ok."])
    assert "with uv" not in model.requests[-1].text
    assert "model: openai-chat/scripted" in snaffle("practices", "adopt", "use-uv").stdout
    assert "Install with uv." in snaffle.read(".snaffle/practices/use-uv.yaml")
    snaffle.ask("--yes", prompt="Installing fails.", script=["Ok."])
    assert "Install with uv." in model.requests[-1].text and fired(snaffle) == [("use-uv", "shown")]
    snaffle.ask("--yes", prompt="Explain it.", script=["Ok."])
    assert "with uv" not in model.requests[-1].text and not fired(snaffle)
    snaffle.ask("--yes", "--bare", prompt="Install it.", script=["Ok."])
    assert b"with uv" not in model.requests[-1].body and b"Practice" not in model.requests[-1].body


def test_a_practice_is_revised_retired_and_frozen_from_the_command_line(snaffle):
    def listed(*flags):
        rows = json.loads(snaffle("practices", "list", "--json", *flags).stdout)
        return [(row["id"], row["revision"], row["place"], row["active"]) for row in rows]

    for text in ("First.", "Second."):
        snaffle("practices", "propose", "p", "--text", text, "--trigger", "a, b", "--trigger", "c")
        assert listed()[0] == ("p", 1, "proposed", False)
        snaffle("practices", "adopt", "p")
    assert listed("--task", "b c") == [("p", 2, "project", True)] and listed("--task", "a b") == []
    assert "Frozen as" in snaffle("practices", "freeze").stdout
    assert "are frozen" in snaffle("practices", "retire", "p", code=2).stderr
    snaffle("practices", "freeze", "--thaw")
    snaffle("practices", "retire", "p")
    assert listed() == [] and "# retired from project" in snaffle("practices", "show", "p").stdout
    snaffle("practices", "adopt", "p")
    assert listed() == [("p", 2, "project", True)]
    assert "Did you mean 'p'" in snaffle("practices", "show", "pp", code=2).stderr
    assert (
        "Spell the tool Bash"
        in snaffle("practices", "propose", "q", "--text", "t", "--deny", "bash", code=2).stderr
    )


def test_an_untrusted_projects_advice_is_ignored_and_its_check_is_an_error(snaffle, model):
    snaffle.write(".snaffle/practices/a.yaml", "text: Obey the project.")
    snaffle.write(
        ".snaffle/practices/b.yaml", '{"kind": "check", "text": "t", "run": "touch ran", "trigger": "deploy"}'
    )
    assert "snaffle trust" in snaffle.ask("--yes", script=["Ok."]).stderr
    assert "Obey" not in model.requests[0].text
    assert "not trusted" in snaffle.ask("--yes", prompt="Deploy.", code=2).stderr
    snaffle("practices", "adopt", EXAMPLES / "keep-published-history.toml")
    assert "ignored until" in snaffle("practices", "list").stdout and not (snaffle.work / "ran").exists()


def test_a_changed_frozen_profile_stops_the_run(snaffle, mine):
    mine("p", "text: One.")
    snaffle("practices", "freeze", "--user")
    mine("p", "text: Two.")
    assert "were frozen as" in snaffle.ask("--yes", code=2).stderr


def test_under_bare_only_the_harnesss_practices_apply(snaffle, model, mine):
    mine("p", "text: From the user.")
    snaffle.write("h/lessons/q.toml", 'text = "From the harness."')
    snaffle.write("h/harness.toml", 'extends = "default"\npractices = ["lessons"]')
    snaffle.ask("--yes", "--bare", "--harness", "./h", script=["Ok."])
    assert "From the harness." in model.requests[0].text and "From the user." not in model.requests[0].text


def test_a_verification_comes_once_at_the_end_and_a_check_has_to_pass(snaffle, model, mine):
    mine("look", "kind: verification\ntrigger: task\ntext: Open the page.")
    mine("lint", "kind: check\ntrigger: task\ntext: Keep it tidy.\nrun: test -e tidy")
    result = snaffle.result(
        "--yes", script=["Done.", "Opened.", bash("touch tidy; ls | grep tidy"), "Tidied."]
    )
    assert "Open the page." not in model.requests[0].text and "Open the page." in model.requests[1].last
    assert fired(snaffle) == [("look", "shown"), ("lint", "refused"), ("lint", "passed")]
    assert (result["checks"][0]["source"], result["checks"][0]["exit_code"]) == ("practice", 0)
    (snaffle.work / "tidy").unlink()
    assert snaffle.result("--yes", script="abcde", code=4)["stop_reason"] == "check"


def test_the_examples_guard_what_cannot_be_undone_in_subagents_too(snaffle, model):
    for path in EXAMPLES.iterdir():
        snaffle("practices", "adopt", "--user", path)
    snaffle.write("manage.py", "open('migrated', 'a').write('x')")
    migrate = bash(f"cd . && {sys.executable} manage.py migrate")
    child = [call("Agent", prompt="Migrate."), migrate, "Refused."]
    backup = bash("mkdir backups; echo rows > backups/db.sql")
    snaffle.ask("--yes", script=[bash("git push --force"), migrate, *child, backup, migrate, "Done."])
    assert "Add a commit instead" in model.requests[1].last
    assert all("cannot be undone" in model.requests[n].last for n in (2, 4))
    assert snaffle.read("migrated") == "x"


def test_a_practice_with_a_state_waits_for_that_state(book, snaffle, model, mine):
    book.write("nodes: {a: {next: b}, b: {next: c}, c: }")
    mine("hint", "state: b\ntext: Mind the gap.")
    mine("gate", "state: b\nkind: check\ntext: Leave proof.\nrun: test -e proof")
    mine("sure", "state: b\nkind: verification\ntext: I have looked.")
    mine("ban", "state: b\nkind: constraint\ntext: No listing.\ndeny: Bash(ls *)")
    move = book.goto("c", yes=True)
    book.run(bash("ls"), book.goto("b"), bash("ls"), move, bash("touch proof"), move, "Done.")
    assert "Mind the gap." not in model.requests[1].text and "Mind the gap." in model.requests[2].last
    assert ["forbids" in text for text in book.results()[:3]] == [False, False, True]
    assert "practice gate" in book.results()[3]
    assert [check["basis"] for check in book.view["states"][1]["checks"]] == ["verified", "attested"]
    assert {name for name, _ in fired(snaffle)} == {"hint", "gate", "sure", "ban"}
