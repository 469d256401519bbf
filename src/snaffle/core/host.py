"""Where an agent runs. Passed down so that nothing below `apps` reads the process's own state."""

import os
from collections.abc import Mapping
from pathlib import Path

AGENT_MARK = "SNAFFLE_AGENT"  # set for an agent's commands, so that snaffle can tell them from a person's


class Host:
    """A workspace, an environment, and the folders that follow from them."""

    def __init__(self, workspace: Path, env: Mapping[str, str]) -> None:
        self.workspace = Path(os.path.realpath(workspace))
        self.env = dict(env)
        self.home = Path(env.get("HOME") or os.path.expanduser("~"))
        self.config_dir = self._folder("config", "XDG_CONFIG_HOME", ".config")
        self.state_dir = self._folder("state", "XDG_STATE_HOME", ".local/state")
        self.cache_dir = self._folder("cache", "XDG_CACHE_HOME", ".cache")

    def _folder(self, kind: str, variable: str, default: str) -> Path:
        if moved := self.env.get("SNAFFLE_HOME"):
            root = self.resolve(moved)
            return root if kind == "config" else root / kind
        base = self.env.get(variable, "")
        return (Path(base) if os.path.isabs(base) else self.home / default) / "snaffle"

    def resolve(self, path: str) -> Path:
        """A path as a user wrote it, made absolute. Links are not followed."""
        if path == "~" or path.startswith("~/"):
            path = f"{self.home}{path[1:]}"
        return Path(os.path.normpath(self.workspace / path))

    @property
    def project(self) -> Path:
        """The nearest folder with a `.git`, or else the workspace."""
        folders = (self.workspace, *self.workspace.parents)
        return next((folder for folder in folders if (folder / ".git").exists()), self.workspace)
