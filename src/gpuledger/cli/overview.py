"""The commands by who uses them, for `gpuledger --help` and the manual's reference."""

from collections.abc import Iterator

import click

# Under each heading, the commands with the page of docs/ that explains each.
AUDIENCES = {
    "To get started": {
        "demo": "ledger",
        "doctor": "doctor",
        "report": "ledger",
        "findings": "findings",
        "completion": "commands",
    },
    "For people who run jobs": {
        "job": "my-jobs",
        "now": "my-jobs",
        "watch": "watch",
        "explain": "explain",
        "mail": "my-jobs",
        "login": "access",
    },
    "For people who run the cluster": {
        "collect": "collect",
        "service": "service",
        "dashboard": "dashboard",
        "digest": "messages",
        "reclaim": "reclaim",
        "replay": "replay",
        "policy": "policy",
    },
    "For people who keep the records": {
        "import": "store",
        "store": "store",
        "compact": "store",
        "sql": "sql",
    },
    "For people who charge for GPUs": {
        "bill": "billing",
        "budgets": "billing",
        "reconcile": "cloud",
        "energy": "billing",
    },
    "For people who plan and buy": {"forecast": "forecast", "plan": "plan-{}"},
}
_PAGES = {name: page for pages in AUDIENCES.values() for name, page in pages.items()}


def topic_page(name: str) -> str:
    """The file in docs/ that explains a command such as `plan train`."""
    first, _, second = name.partition(" ")
    return f"{_PAGES[first].format(second)}.md"


def commands_by_audience(root: click.Group) -> dict[str, dict[str, click.Command]]:
    """Every command that can be run, by its whole name, such as `plan train`."""
    context = click.Context(root)

    def leaves(name: str) -> Iterator[tuple[str, click.Command]]:
        found = root.get_command(context, name)
        if isinstance(found, click.Group):
            yield from ((f"{name} {word}", one) for word, one in found.commands.items())
        elif found:
            yield name, found

    return {
        heading: dict(leaf for name in names for leaf in leaves(name))
        for heading, names in AUDIENCES.items()
    }
