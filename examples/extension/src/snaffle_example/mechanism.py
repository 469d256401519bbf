from snaffle.extend import GO, CompletionMechanism, Reply, Section, Verdict


class NoLeftovers(CompletionMechanism):
    """The work is not done while a changed file holds debugging code."""

    class Params(Section, frozen=True):
        marks: tuple[str, ...] = ("breakpoint()",)

    async def judge(self, reply: Reply) -> Verdict:
        for name in await self.kernel.changes():
            path = self.kernel.workspace.root / name
            text = path.read_text(errors="replace") if path.is_file() else ""
            if found := [mark for mark in self.params.marks if mark in text]:
                return Verdict("refuse", f"{name} still holds {found[0]}. Remove it.")
        return GO
