"""What running a project's tests, or a runbook, leaves behind. It is restored, but is no change to show."""

_NAMES = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage", ".statem"}
)


def is_cache(path: str) -> bool:
    return not _NAMES.isdisjoint(path.split("/"))


def git_exclusions() -> list[str]:
    return [f":(exclude,glob)**/{name}{inside}" for name in _NAMES for inside in ("", "/**")]
