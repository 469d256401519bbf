"""A few sentences on how to work. Longer prompts about discipline measurably hurt."""

from snaffle.core.settings import Section
from snaffle.harness.context.standard import ContextMechanism


class Guidance(ContextMechanism):
    class Params(Section, frozen=True):
        text: str = (
            "Work on your own until it is done. Read code before you change it, and keep to its style. "
            "Make independent calls in one reply. After your last change, run a command whose exit status "
            "shows that the work is right. Answer briefly, and say what you could not do."
        )

    params: Params

    def system(self) -> str:
        return self.params.text
