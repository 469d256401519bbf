"""The commands and flags that snaffle offers, read from their definitions."""

import importlib

import click

from snaffle.apps.cli.dispatch import COMMANDS
from snaffle.apps.cli.runbook import flags as runbook_flags


def _offered(name, command):
    """Each command with its flags: `--flag`, `--flag=` if it takes a value, and `--flag=CHOICE`."""
    words = set()
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            ends = (
                [""]
                if parameter.is_flag
                else ["=", *(f"={c}" for c in getattr(parameter.type, "choices", ()))]
            )
            words |= {flag + end for flag in (*parameter.opts, *parameter.secondary_opts) for end in ends}
    yield name, words
    if isinstance(command, click.Group):
        context = click.Context(command)
        for verb in command.list_commands(context):
            yield from _offered(f"{name} {verb}", command.get_command(context, verb))


def command_line():
    found = {}
    for name in ["", *(name for name in COMMANDS if name != "runbook")]:
        command = importlib.import_module(f"snaffle.apps.cli.{name or 'start'}").command
        found.update(_offered(f"snaffle {name}".strip(), command))
    found["snaffle runbook"] = set(runbook_flags.COMMON)
    for name, verb in runbook_flags.VERBS.items():
        found[f"snaffle runbook {name}"] = {word for word in verb.arguments if word.startswith("-")}
    return found
