"""The chance of passing a task, from `passes` out of `trials`. A score is the mean over tasks."""

from math import comb


def pass_any(trials: int, passes: int, k: int) -> float:
    """Pass@k: at least one of k attempts passes."""
    return 1 - pass_all(trials, trials - passes, k)


def pass_all(trials: int, passes: int, k: int) -> float:
    """Pass^k: all of k attempts pass."""
    if not (1 <= k <= trials and 0 <= passes <= trials):
        raise ValueError(f"cannot draw {k} attempts from {trials} trials with {passes} passes")
    return comb(passes, k) / comb(trials, k)
