"""95% intervals that resample tasks, since the trials of one task are not independent."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from msgspec import Struct

RESAMPLES = 10_000
_TAIL = 0.025
_BATCH = 500  # resamples held in memory at once


class Estimate(Struct, frozen=True):
    value: float
    low: float
    high: float

    @property
    def holds_zero(self) -> bool:
        return self.low <= 0 <= self.high


def mean(scores: Sequence[float]) -> Estimate:
    """The mean of one score, from 0 to 1, for each task."""
    return _estimate([scores], floor=0)


def macro_mean(categories: Sequence[Sequence[float]]) -> Estimate:
    """The mean of the categories' means. Tasks are resampled within their category."""
    return _estimate(categories, floor=0)


def difference(before: Mapping[str, float], after: Mapping[str, float]) -> Estimate:
    """`after` minus `before`, paired on the tasks that both have."""
    return _estimate([[after[task] - before[task] for task in before if task in after]], floor=-1)


def _estimate(groups: Sequence[Sequence[float]], floor: float) -> Estimate:
    import numpy as np

    if not groups or not all(groups):
        raise ValueError("an interval needs at least one task in each group")
    generator = np.random.default_rng(0)
    means = np.zeros(RESAMPLES)
    for group in groups:
        # Scores take few distinct values, so drawing counts costs the same for any number of tasks.
        values, counts = np.unique(group, return_counts=True)
        for start in range(0, RESAMPLES, _BATCH):
            drawn = generator.multinomial(len(group), counts / len(group), _BATCH)
            means[start : start + _BATCH] += drawn @ values / len(group) / len(groups)
    low, high = map(float, np.quantile(means, [_TAIL, 1 - _TAIL]))
    value = fmean(map(fmean, groups))
    # Resampling knows only the tasks it has, and would call three passes out of three certain. This is
    # the largest share of quite different tasks that a sample of this size could well have missed.
    unseen = 1 - _TAIL ** (1 / sum(map(len, groups)))
    low, high = min(low, value + unseen * (floor - value)), max(high, value + unseen * (1 - value))
    return Estimate(round(value, 12), round(low, 12), round(high, 12))
