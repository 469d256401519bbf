"""Finds tasks that repeat each other, or a benchmark."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from snaffle.evaluate.authoring.card import Card
from snaffle.evaluate.authoring.instructions import FOOTER

_NEAR = 0.8
_RUN = 3
_FEWEST_FOR_BOILERPLATE = 8

_Phrases = frozenset[tuple[str, ...]]


def repeats(cards: Sequence[Card], benchmark: Sequence[Card]) -> dict[str, tuple[str, str]]:
    """The reason and its detail for each task to leave out. Of two alike, the earlier in `cards` stays."""
    everything = [*benchmark, *cards]
    phrases = _own_phrases(everything)
    repositories = {_repository(card): card for card in benchmark if card.repository}
    kept: dict[object, list[int]] = defaultdict(list)
    found = {}
    for index, card in enumerate(everything):
        keys = [*phrases[index], *([card.fix] if card.fix else [])]
        if index >= len(benchmark):
            if card.repository and (other := repositories.get(_repository(card))):
                found[card.name] = ("benchmark-overlap", f"{other.name} comes from the same repository.")
                continue
            shared = Counter(earlier for key in keys for earlier in kept[key])
            for earlier in sorted(shared):
                if _alike(card, everything[earlier], phrases[index], phrases[earlier]):
                    reason = "benchmark-overlap" if earlier < len(benchmark) else "duplicate"
                    found[card.name] = (reason, f"It is nearly the same as {everything[earlier].name}.")
                    break
        for key in keys if card.name not in found or index < len(benchmark) else ():
            kept[key].append(index)
    return found


def _alike(one: Card, other: Card, ours: _Phrases, theirs: _Phrases) -> bool:
    if one.origin == other.origin == "planted":
        # Two bugs can fail the same test in different ways. Only the place or the whole report makes a twin.
        return one.fix == other.fix or one.instruction == other.instruction
    if one.fix and one.fix == other.fix:
        return True
    return len(ours & theirs) >= _NEAR * max(len(ours | theirs), 1)


def _own_phrases(cards: Sequence[Card]) -> list[_Phrases]:
    """Each instruction's runs of words, without those of a template that many share."""
    each = [_phrases(card.instruction.partition(FOOTER)[0]) for card in cards]
    counts = Counter(phrase for phrases in set(each) for phrase in phrases)
    most = max(_FEWEST_FOR_BOILERPLATE, len(cards) // 5)
    return [frozenset(phrase for phrase in phrases if counts[phrase] <= most) or phrases for phrases in each]


def _phrases(text: str) -> _Phrases:
    words = re.findall(r"[\u3040-\u9fff]|\w+", text.casefold())
    return frozenset(tuple(words[at : at + _RUN]) for at in range(max(len(words) - _RUN + 1, 1)))


def _repository(card: Card) -> str:
    return card.repository.lower().rstrip("/").removesuffix(".git").rpartition("/")[2]
