"""Lessons without a model: like moments are grouped, and each group fills in a fixed sentence.

A sentence takes only the user's words, file names and commands that were run, never a tool's output.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from snaffle.evolve.lessons.records import LEAST_CONVERSATIONS, Kind, Lesson, Moment
from snaffle.evolve.lessons.stance import Stance, stance

_SENTENCES: dict[Kind, str] = {
    "replaced": "Use `{remedy}` instead of `{subject}`.",
    "prepared": "If `{subject}` fails, try `{remedy}` first.",
    "forgotten": "If `{subject}` fails after a change, see whether `{remedy}` must change too.",
    "premature": "`{subject}` passes on the finished work.",
    "refused": "Avoid `{subject}`.",
    "undone": "Do not change `{subject}` unless the task asks for it.",
    "said": "{subject}",
}
_MOST_COMPARED = 10


def lessons(moments: Sequence[Moment]) -> list[Lesson]:
    """What recurs, the best supported first. `moments` come newest first, so the latest wording stands."""
    groups: dict[str, list[Moment]] = defaultdict(list)
    sayings = _Sayings()
    for moment in moments:
        if moment.kind in _SENTENCES:
            groups[sayings.first_like(moment) if moment.kind == "said" else moment.key].append(moment)
    found = [
        Lesson(
            text=_sentence(group[0]),
            moments=tuple(group),
            kind="verification" if group[0].kind == "premature" else "instruction",
        )
        for group in groups.values()
        if len({moment.origin for moment in group}) >= LEAST_CONVERSATIONS
    ]
    return sorted(found, key=lambda lesson: -len(lesson.witnesses))


def _sentence(moment: Moment) -> str:
    if moment.kind == "refused" and moment.remedy:
        return f"Avoid {moment.remedy} on `{moment.subject}`."
    return _SENTENCES[moment.kind].format(subject=moment.subject, remedy=moment.remedy)


class _Sayings:
    """Finds an earlier sentence that says the same, without comparing each with every other."""

    def __init__(self) -> None:
        self._firsts: list[tuple[Stance, str]] = []
        self._by_word: dict[str, list[int]] = defaultdict(list)

    def first_like(self, moment: Moment) -> str:
        own = stance(moment.subject)
        words = sorted(own.wanted | own.unwanted, key=lambda word: (len(self._by_word[word]), word))
        # Sentences that agree share over half of their words, and so one of the rarer half.
        near = Counter(number for word in words[: len(words) // 2 + 1] for number in self._by_word[word])
        for number, _ in near.most_common(_MOST_COMPARED):
            if own.agrees(self._firsts[number][0]):
                return self._firsts[number][1]
        for word in words:
            self._by_word[word].append(len(self._firsts))
        self._firsts.append((own, moment.key))
        return moment.key
