"""`snaffle acp`: serve an editor."""

from typing import Any

import click

from snaffle.apps.cli.dispatch import this_host
from snaffle.apps.cli.flags import as_settings, run_flags


@click.command(epilog="\b\nExamples:\n  snaffle acp\n  snaffle acp --model anthropic --verify 'pytest -q'")
@run_flags
def command(**settings: Any) -> int:
    """Speak the Agent Client Protocol on stdin and stdout. An editor starts this command.

    The flags apply to every conversation that it opens.
    """
    from snaffle.apps.acp.stdio import serve

    return serve(this_host().env, as_settings(settings))
