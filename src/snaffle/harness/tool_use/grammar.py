"""Holds a reply to one bash block or a closing line, on servers that take a grammar."""

from snaffle.harness.protocols import Offer
from snaffle.harness.tool_use.standard import ToolUseMechanism

_GRAMMAR = r"""root ::= block | done
block ::= "```bash\n" first ("\n" line)* "\n```"
first ::= [^`\n#] [^\n]*
line ::= ([^`\n] [^\n]*)?
done ::= "Done." [^\n`]{0,400}
"""


class Grammar(ToolUseMechanism):
    def offer(self, offer: Offer) -> None:
        if not offer.native:
            offer.grammar = _GRAMMAR
            offer.instructions = (
                "Reply with one ```bash block at a time. You will be shown its output. "
                'When the task is finished, reply "Done." and the answer, if one was asked for.'
            )
