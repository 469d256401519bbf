"""All that is said of one run. `Summary` is the format of summary.json."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from msgspec import Struct

from snaffle.evaluate import judge, results
from snaffle.evaluate.reports.scores import Recommendation, Score, by_setup, pass_rates, recommend, score
from snaffle.evaluate.trial import TrialRecord


class Summary(Struct, frozen=True, kw_only=True):
    version: int
    source: str
    split: str | None
    engine: str
    trials: int
    passed: int
    errors: int
    accuracy: float | None  # the mean over set-ups and tasks; None before the first trial has ended
    missing: int  # planned, and not run
    stopped: str
    excluded: dict[str, str]
    time_scale: float
    max_seconds: float | None
    setups: list[Score]
    unrecorded_cost: float = 0.0  # of trials that the run's cap cut short
    recommendation: Recommendation | None


def summarise(run: Path, records: Sequence[TrialRecord], margin: float) -> Summary:
    job = job_of(run)
    setups = by_setup(records)
    rates = [rate for trials in setups.values() for rate in pass_rates(trials).values()]
    return Summary(
        version=1,
        source=job.source,
        split=job.split,
        engine=job.engine,
        trials=len(records),
        passed=sum(record.passed for record in records),
        errors=sum(record.error is not None for record in records),
        accuracy=fmean(rates) if rates else None,
        missing=missing_trials(job, records),
        stopped=job.stopped,
        unrecorded_cost=job.unrecorded_cost,
        excluded=job.excluded,
        time_scale=job.time_scale,
        max_seconds=job.max_seconds,
        setups=[score(name, trials, judge.scores(run, trials)) for name, trials in setups.items()],
        recommendation=recommend(setups, margin),
    )


def job_of(run: Path) -> results.JobRecord:
    """A folder of trials alone has no plan, and so lacks nothing."""
    return results.load_job(run) or results.JobRecord(engine="")


def missing_trials(job: results.JobRecord, records: Iterable[TrialRecord]) -> int:
    planned = {setup.id for setup in job.setups}
    done = sum(
        record.id.partition("/")[0] in planned and record.task in job.tasks and record.attempt <= job.attempts
        for record in records
    )
    return job.planned - done
