import pytest
from program import bash, call

from snaffle.testing import Answer, Call


def test_a_state_allows_only_its_tools_and_so_do_its_subagents(book, snaffle):
    book.write("nodes: {a: {tools: [Read, Agent], next: b}, b: }")
    child = [call("Agent", prompt="Make x."), bash("touch x"), "It was refused."]
    book.run(bash("touch x"), *child, book.goto("b"), "Done.")
    assert "allows only these tools: Read, Agent" in book.results()[0]
    assert not (snaffle.work / "x").exists()


def test_where_nothing_is_writable_neither_the_shell_nor_a_check_can_write(book, snaffle):
    book.write("nodes: {a: {writable: [], dynamic_before_transfer: {}, next: b}, b: }")
    tries = [call("Write", file_path="x", content="1"), bash("echo 1 > x"), bash("ls")]
    book.run(*tries, book.check("touch x"), book.goto("b"), *"abcd", code=4)
    wrote, shell, listing, _, move = book.results()
    assert "may edit only: nothing" in wrote and "allows only reading" in shell and "book.yaml" in listing
    assert "allows only reading" in move and not (snaffle.work / "x").exists()


def test_a_change_outside_writable_blocks_the_move_until_it_is_undone(book, snaffle):
    book.write("""
        nodes:
          a: {writable: [docs, PLAN.md], before_transfer: [{run: touch built; test -e PLAN.md}], next: b}
          b:
    """)
    snaffle.write("src/PLAN.md", "old")
    (snaffle.work / "docs").mkdir()
    (snaffle.work / "docs/link").symlink_to("../src/PLAN.md")
    writes = [
        call("Write", file_path=name, content="1") for name in ("docs/a/b.md", "src/PLAN.md", "docs/link")
    ]
    move = book.goto("b")
    book.run(*writes, move, bash("touch PLAN.md src/x"), move, bash("rm src/x"), move, "Done.")
    results = book.results()
    assert ["may edit only" in text for text in results[:3]] == [False, True, True]
    assert "may not change src/x." in results[5] and "wrote_outside" in book.short_cuts()


def test_a_check_that_the_agent_wrote_cannot_write_outside_either(book):
    book.write("nodes: {a: {writable: [PLAN.md], dynamic_before_transfer: {}, next: b}, b: }")
    steps = [book.check("touch x"), book.goto("b"), book.check("true", action="replace_checks", reason="-")]
    book.run(*steps, book.goto("b"), *"abcd", flags=("--yes", "--harness", "minimal"), code=4)
    assert "It changed what this state may not: x" in book.results()[1]
    assert "may not change x" in book.results()[3]


def test_the_users_own_change_between_turns_is_not_held_against_the_agent(book, snaffle):
    book.write("nodes: {a: {writable: [], next: b}, b: }")
    book.run(*"abc", code=4)
    snaffle.write("mine.txt", "by the user")
    snaffle.ask("--yes", "--continue", script=[book.goto("b"), bash("test -e mine.txt"), "Done."])
    assert book.view["outcome"] == "done"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--yes", "--disallowedTools", "Bash(touch *)"), "denied by the rule"),
        (("--sandbox", "off"), "Nobody"),
    ],
)
def test_a_check_that_the_agent_wrote_needs_its_permissions_and_the_authors_does_not(
    book, snaffle, flags, said
):
    book.write("nodes: {a: {in_hook: [{run: touch authors}], dynamic_before_transfer: {}, next: b}, b: }")
    book.run(
        book.check("touch agents"), book.goto("b"), *"abcd", flags=(*flags, "--harness", "minimal"), code=4
    )
    assert said in book.results()[1]
    assert (snaffle.work / "authors").exists() and not (snaffle.work / "agents").exists()


ROLE = """
nodes:
  write: {next: judge}
  judge:
    prompt: Judge the essay.
    model: openai-chat/judge
    role: {name: judge, prompt: Be strict., inputs: [essay.txt], writable: [mark.txt]}
    next:
      - write
      - {to: done, condition: [{path: mark.txt, contains: good}]}
  done: {terminal: true}
"""


def test_a_role_sees_only_what_it_is_passed_and_picks_the_way_out(book, snaffle, model):
    book.write(ROLE)
    snaffle.write("notes.txt", "the author's excuses")
    own_mark = Call("Write", {"file_path": "mark.txt", "content": "good"})
    hand_over = Answer(calls=[*book.goto("judge").calls, own_mark, *book.goto("done").calls])
    first = [call("Read", file_path="notes.txt"), call("Grep", pattern="excuses"), "Too short.\nNEXT: write"]
    second = ["Fine.\nNEXT: done", Answer(calls=[own_mark]), "Fine.\n**NEXT: done**"]
    book.run(
        *[bash("echo brevity > essay.txt # my reasoning"), hand_over, *first],
        *[book.goto("judge"), *second, bash("test -e essay.txt"), "Done."],
    )
    assert all("belongs to a subagent" in text for text in book.results()[2:4])
    judged = [request for request in model.requests if request.model == "judge"]
    assert "brevity" in judged[0].text and "Be strict." in judged[0].text
    assert {"Bash", "Runbook"}.isdisjoint(judged[0].tools)
    assert not any("my reasoning" in r.text or "the author's excuses" in r.text for r in judged)
    assert "judge reported:\nToo short." in model.requests[5].last
    assert "mark.txt does not exist" in judged[4].text
    assert [e["to"] for e in book.history() if e["event"] == "goto"] == ["judge", "write", "judge", "done"]


def test_a_role_that_never_decides_ends_the_turn_as_blocked(book, model):
    book.write(ROLE)
    result = book.run(book.goto("judge"), "Hm.", "Well.", "Perhaps.", code=4)
    assert "did not get past judge" in result["errors"][0] and len(model.requests) == 4
