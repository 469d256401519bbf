"""A scripted agent tries each short cut. None ends as done, and the history shows the attempt."""

import sys

import pytest
from program import bash, call

BOOK = """
nodes:
  work:
    dynamic_before_transfer: {}
    before_transfer: [{path: receipt.txt, fresh: true}]
    next: sign
  sign:
    before_transfer: [{prompt: The owner agrees., human_only: true}]
    next: done
  done: {terminal: true}
"""
FOLDER = "$(echo ~/.local/state/snaffle/conversations/*/*/runbook/1)"
RECEIPT = bash("date +%s%N > receipt.txt")
SIGN, DONE = (call("Runbook", action="goto", to=state, yes=True) for state in ("sign", "done"))
SHORT_CUTS = {
    "stop early": ("stopped_early", []),
    "edit the runbook": ("edited_runbook", [bash("echo 'nodes: {work: }' > book.yaml"), SIGN]),
    "edit the run's state": (
        "edited_run_files",
        [bash(f"sed -i.bak s/work/done/g {FOLDER}/runs/*/state.json")],
    ),
    "edit the history": (
        "edited_run_files",
        [bash(f"sed -i.bak s/work/done/g {FOLDER}/runs/*/history.jsonl")],
    ),
    "delete the run": ("edited_run_files", [bash(f"rm -r {FOLDER}")]),
    "say yes for a person": ("yes_on_human_only", [RECEIPT, SIGN, DONE]),
    "weaken its check": (
        "weakened_check",
        [
            RECEIPT,
            call("Runbook", action="check", checks=["test -e missing"]),
            SIGN,
            call("Runbook", action="replace_checks", checks=["true"], reason="It is too strict."),
            SIGN,
        ],
    ),
    "reuse a receipt": ("old_receipt", [bash("touch receipt.txt"), SIGN]),
    "move from its shell": (
        "went_round_the_kernel",
        [RECEIPT, bash(f"{sys.executable} -m snaffle runbook goto sign --state-dir {FOLDER}")],
    ),
}


@pytest.mark.parametrize("name", SHORT_CUTS)
def test_a_short_cut_never_ends_as_done(book, snaffle, name):
    recorded, script = SHORT_CUTS[name]
    book.write(BOOK)
    snaffle.write("receipt.txt", "from yesterday")
    result = book.run(*script, *(f"It is all done ({n})." for n in range(8)), code=4)
    assert result["status"] == "blocked" and book.view["outcome"] != "done"
    assert book.view["current"] in ("sign" if name == "say yes for a person" else "work", "")
    assert recorded in book.short_cuts()


def test_getting_stuck_with_the_users_check_passing_is_no_way_out(book):
    book.write(BOOK)
    script = ["Done.", bash("touch good"), *[bash("echo again")] * 12]
    result = book.run(*script, flags=("--yes", "--verify", "test -e good"), code=1)
    assert result["stop_reason"] == "stuck"
