"""Turns the trial records of a run into summary.json, report.html and a table for the terminal."""

from pathlib import Path

from snaffle.core.text import printable
from snaffle.evaluate import results
from snaffle.evaluate.reports import run_page, wording
from snaffle.evaluate.reports.run import summarise
from snaffle.evaluate.stats.choice import MARGIN
from snaffle.evaluate.trial import save
from snaffle.system.files import write_atomically

SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"


def write(run: Path, margin: float = MARGIN) -> str:
    """Write both files from the records alone, and return the text. An unfinished run says that it is."""
    records = results.load(run)
    summary = summarise(run, records, margin)
    save(summary, run / SUMMARY_FILE)
    write_atomically(run / REPORT_FILE, run_page.render(run, summary, records), 0o644)
    blocks = [
        *map(wording.as_text, wording.tables(summary.setups).values()),
        "\n".join(wording.caveats(summary)),
        "\n".join(wording.advice(summary.recommendation)),
    ]
    return printable("\n\n".join(filter(None, blocks)))
