"""The `snaffle` command."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    # Agents call `runbook` at every move, so it does not pay for the rest of the command line.
    if arguments[:1] == ["runbook"]:
        from snaffle.apps.cli.runbook import main as runbook

        sys.exit(runbook(arguments[1:]))
    from snaffle.apps.cli.dispatch import dispatch

    sys.exit(dispatch(arguments))
