import pytest
from hypothesis import given
from hypothesis import strategies as st

from snaffle.core.errors import SnaffleError, UsageError
from snaffle.core.events import Noted, Started
from snaffle.core.keys import Redactor
from snaffle.core.log import Log, branch, read_events

TEXTS = st.lists(
    st.text(st.sampled_from('a\n\r"\\\x00\x85\u2028\u2029é😀{}'), max_size=8), min_size=1, max_size=6
)


def written(path, texts):
    log = Log(path)
    log.recover()
    for text in texts:
        log.append(Noted(text, "test"))
    log.close()


@given(TEXTS, st.floats(0, 1))
def test_a_log_cut_at_any_byte_keeps_its_whole_lines_and_takes_more(tmp_path_factory, texts, share):
    path = tmp_path_factory.mktemp("log") / "log.jsonl"
    written(path, texts)
    whole = path.read_bytes()
    cut = round(share * len(whole))
    path.write_bytes(whole[:cut])
    written(path, ["after"])
    events = read_events(path)
    assert [event.text for event in events] == [*texts[: whole[: cut + 1].count(b"\n")], "after"]
    assert [(event.id, event.parent) for event in events] == [(n + 1, n) for n in range(len(events))]


@given(st.lists(st.integers(0, 30), max_size=20))
def test_a_branch_is_the_chain_of_parents(tmp_path_factory, picks):
    log = Log(tmp_path_factory.mktemp("log") / "log.jsonl")
    chains = {0: []}
    for pick in [0, *picks]:
        parent = min(pick, len(chains) - 1)
        event = log.append(Noted("x", "test"), parent)
        chains[event.id] = [*chains[parent], event.id]
    log.close()
    assert [event.id for event in branch(read_events(log.path))] == chains[len(chains) - 1]
    assert [event.id for event in log.replay()] == chains[len(chains) - 1]


def test_damage_in_the_middle_is_named_and_nothing_is_removed(tmp_path):
    path = tmp_path / "log.jsonl"
    written(path, ["a", "b", "c"])
    lines = path.read_bytes().split(b"\n")
    path.write_bytes(damaged := b"\n".join([lines[0], b"{oops", *lines[2:]]))
    with pytest.raises(SnaffleError, match="line 2 is damaged"):
        written(path, ["d"])
    assert path.read_bytes() == damaged


def test_a_whole_last_line_of_an_unknown_kind_is_not_taken_for_a_torn_one(tmp_path):
    path = tmp_path / "log.jsonl"
    written(path, ["a"])
    path.write_bytes(newer := path.read_bytes() + b'{"type":"FromTheFuture","id":2}\n')
    with pytest.raises(SnaffleError, match="line 2"):
        written(path, ["b"])
    assert path.read_bytes() == newer


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    log = Log(tmp_path / "log.jsonl")
    log.append(Started(99, "c", "/w"))
    with pytest.raises(UsageError, match="version 99"):
        read_events(log.path)


def test_keys_and_lone_surrogates_never_reach_the_file_or_the_caller(tmp_path):
    log = Log(tmp_path / "log.jsonl", Redactor({"OPENAI_API_KEY": "sk-0123456789abcdef"}))
    stored = log.append(Noted("key sk-0123456789abcdef in caf\udce9", "test"))
    assert stored.text == "key [hidden: OPENAI_API_KEY] in caf\ufffd"
    assert read_events(log.path) == [stored]
