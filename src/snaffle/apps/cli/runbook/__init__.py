"""`snaffle runbook VERB`. Agents call it at every move, so each verb imports only what it uses."""


def main(arguments: list[str]) -> int:
    from snaffle.apps.cli.runbook.dispatch import dispatch

    return dispatch(arguments)
