"""What a sentence asks for and what it rules out, by its words. Negation is known in English only."""

import functools
import re
import unicodedata
from typing import NamedTuple

_NEGATION = re.compile(r"(?<![\w-])(?:not|never|dont|avoid|stop|without|no|shouldnt|mustnt)(?![\w-])")
_FILLER = frozenset(
    re.findall(
        r"\w+",
        "a an the and or of to in on at for with from by as is are was be it its this that these those i we "
        "you your our my me us do does did use using used run please always should must can again just here "
        "there said told so if when then any all actually wrong remember rather than instead project repo",
    )
)
_CUE = re.compile(
    r"(?i)^(no|nope|wrong|actually|stop|remember)\b|\b(don['’]?t|do not|never|always|instead|rather than"
    r"|should(n['’]?t| not)|must not|you forgot|I (said|told you)|we (use|prefer))\b|, not \S"
)
_LEAD = re.compile(
    r"(?i)^((no|nope|wrong|actually|again|stop|wait|remember|I said|I told you)\s*[,:!-]+\s*|please,? )+"
)
_LONGEST_MESSAGE = 1_500
_LONGEST_SENTENCE = 240


class Stance(NamedTuple):
    wanted: frozenset[str]
    unwanted: frozenset[str]
    used: frozenset[str]  # the words that it says to use, and does not merely mention
    code: frozenset[str]  # what it has in backticks

    @property
    def size(self) -> int:
        return len(self.wanted) + len(self.unwanted)

    def shared(self, other: "Stance") -> int:
        return len(self.wanted & other.wanted) + len(self.unwanted & other.unwanted)

    def agrees(self, other: "Stance") -> bool:
        """Whether both say much the same, about the same commands and files."""
        shared = self.shared(other)
        alike = shared > 0 and shared >= 0.6 * (self.size + other.size - shared)
        return alike and (self.code <= other.code or other.code <= self.code) and not self.opposes(other)

    def is_within(self, other: "Stance") -> bool:
        return self.size > 1 and self.shared(other) == self.size

    def opposes(self, other: "Stance") -> bool:
        """Whether one rules out what the other asks for."""
        return self._rules_out(other) or other._rules_out(self)

    def _rules_out(self, other: "Stance") -> bool:
        asked = other.wanted & other.used if len(self.unwanted) == 1 else other.wanted
        return len(self.unwanted & asked) > 0.7 * len(self.unwanted)


@functools.lru_cache(maxsize=4096)
def stance(text: str) -> Stance:
    text = re.sub("['’]", "", unicodedata.normalize("NFKC", _LEAD.sub("", text)).casefold())
    text = re.sub(r"\b(instead of|rather than)\b", "not", re.sub(r"\b(dont|do not) forget\b", "", text))
    wanted: set[str] = set()
    unwanted: set[str] = set()
    for clause in re.split(r"[,;!?]|[.:](?:\s|$)| - |\b(?:but|unless|because)\b", text):
        for side, part in zip((wanted, unwanted), _NEGATION.split(clause, 1), strict=False):
            side |= _stems(part)
    code = frozenset(re.findall(r"`([^`]+)`", text))
    used = _stems(" ".join([*code, *re.findall(r"\b(?:use|using|run|with|prefer) (?:the )?(\S+)", text)]))
    return Stance(frozenset(wanted), frozenset(unwanted - wanted), frozenset(used), code)


def _stems(text: str) -> set[str]:
    words = set(re.findall(r"\w+(?:[./-]\w+)*", _NEGATION.sub(" ", text))) - _FILLER
    return {re.sub(r"(?<=[a-z]{3})(ing|ed|es|e|(?<!s)s)$", "", word) for word in words}


def sentences(message: str) -> list[str]:
    """The sentences that the user typed, leaving out what they piped, pasted or quoted."""
    typed = re.sub(r"(?s)<stdin>.*|```.*?(```|\Z)", "", message)
    if len(typed) > _LONGEST_MESSAGE:
        return []
    lines = [line for line in typed.splitlines() if not line.startswith((">", "    ", "\t"))]
    found = (part.strip() for line in lines for part in re.split(r"(?<=[.!?])\s+|(?<=[。！？])", line))
    return [one for one in found if len(one) <= _LONGEST_SENTENCE and not one.endswith(("?", "？"))]


def is_correction(sentence: str) -> bool:
    return bool(_CUE.search(sentence))


def as_rule(sentence: str) -> str:
    """The sentence without its opening protest, or nothing if too little is left to be a rule."""
    rule = _LEAD.sub("", sentence).strip()
    found = stance(rule)
    if found.size < 2 and not (found.size and (len(rule.split()) > 2 or not rule.isascii())):
        return ""
    if re.search(r"(?i)\b(don['’]?t|do not) (know|understand|think|see|mind|care|worry)\b|never mind", rule):
        return ""
    return rule[0].upper() + rule[1:] + ("" if rule.endswith((".", "!", "。", "！")) else ".")
