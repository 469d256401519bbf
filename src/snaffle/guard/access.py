"""Whether one file may be read or changed, by a file tool or by a shell redirect."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from snaffle.core.host import Host
from snaffle.guard.decision import ALLOW, Decision, by_rule
from snaffle.guard.rules import WRITERS, Rule, names_of

# Whoever can write here can run code later, or give an agent more rights.
_PROTECTED = frozenset({".git", ".claude", ".snaffle", ".codex", ".agents", ".mcp.json", ".claude.json"})


class Access:
    """`rules` come strongest first."""

    def __init__(self, host: Host, rules: Sequence[Rule], folders: Sequence[Path], free_edits: bool) -> None:
        self.host, self.rules = host, rules
        self._folders, self._free_edits = folders, free_edits

    def inside(self, path: Path) -> bool:
        real = names_of(path)[-1]
        return any(real.is_relative_to(folder) for folder in self._folders)

    def judge(self, tool: str, path: Path) -> Decision:
        if (restricted := self.restriction(tool, path)) is not ALLOW:
            return restricted
        if (protected := self.protection(tool, path)) is not ALLOW:
            return protected
        writes, inside, names = tool in WRITERS, self.inside(path), names_of(path)
        if inside and (self._free_edits or not writes):
            return ALLOW
        allowing = [rule for rule in self.rules if not rule.broad and rule.names(tool)]
        unmet = [name for name in names if not any(rule.covers_path(name, self.host) for rule in allowing)]
        if not unmet:
            return ALLOW
        kind = "Edit" if writes else "Read"
        rules = tuple(dict.fromkeys(f"{kind}({self._pattern(name)})" for name in unmet))
        where = "" if inside else ", outside the workspace,"
        return Decision("ask", f"{self.describe(tool, path)}{where} needs approval.", rules)

    def restriction(self, tool: str, path: Path) -> Decision:
        """What deny and ask rules say."""
        names = None
        for rule in self.rules:
            unreadable = tool in WRITERS and rule.tool == "Read" and rule.verdict == "deny" and rule.spec
            if rule.broad and (rule.names(tool) or unreadable):
                names = names or names_of(path)
                if any(rule.covers_path(name, self.host) for name in names):
                    return by_rule(rule, self.describe(tool, path))
        return ALLOW

    def protection(self, tool: str, path: Path) -> Decision:
        if tool in WRITERS and any(map(self._protected, names_of(path))):
            reason = f"{self.describe(tool, path)} needs approval: it configures git or an agent."
            return Decision("ask", reason, insists=True)
        return ALLOW

    def describe(self, tool: str, path: Path) -> str:
        *link, real = (self._short(name) for name in names_of(path))
        via = f" (through the link {link[0]})" if link else ""
        return f"{'Writing' if tool in WRITERS else 'Reading'} {real}{via}"

    def _short(self, path: Path) -> Path:
        return path.relative_to(self.host.workspace) if path.is_relative_to(self.host.workspace) else path

    def _pattern(self, path: Path) -> str:
        if path.is_relative_to(self.host.workspace):
            return "./**"
        escaped = re.sub(r"[\\*?\[\]]", r"\\\g<0>", str(path))
        return f"/{escaped.rstrip('/')}/**" if os.path.isdir(path) else f"/{escaped}"

    def _protected(self, path: Path) -> bool:
        host = self.host
        # The workspace may itself lie in such a folder, as a worktree does.
        if any(part.lower() in _PROTECTED for part in self._short(path).parts):
            return True
        own = [host.config_dir, host.state_dir, host.cache_dir, *(host.project / name for name in _PROTECTED)]
        if moved := host.env.get("CLAUDE_CONFIG_DIR"):
            own.append(host.resolve(moved))
        inside = path.is_relative_to(host.workspace)
        return any(
            path.is_relative_to(folder) and not (inside and host.workspace.is_relative_to(folder))
            for given in own
            for folder in names_of(given)
        )
