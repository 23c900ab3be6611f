"""Every command, argument and option, from the command line's own help."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import click

from gpuledger.cli import command_line
from gpuledger.cli.commands import Command, Positional
from gpuledger.cli.overview import commands_by_audience, topic_page
from scripts.reference._markdown import code, table

_FEWEST_SHARING = 4
_INTRODUCTION = """\
# Commands

This page lists every command with its arguments and options, as `gpuledger COMMAND --help` does.
[Using the command line](../commands.md) explains how to write files, times, keys and numbers."""


def page() -> str:
    audiences = commands_by_audience(command_line)
    commands = {name: one for group in audiences.values() for name, one in group.items()}
    shared = _shared_options(commands.values())
    parts = [_INTRODUCTION]
    for heading, group in audiences.items():
        rows = ([_link(name), one.short_help] for name, one in group.items())
        parts.append(table([heading, "What it does"], rows))
    parts += [
        "## Shared options",
        "These options mean the same in every command that links here. Every command also takes "
        "`-h` or `--help`, and `gpuledger --version` prints the version.",
        _list(shared.values()),
    ]
    for name, one in commands.items():
        parts += _section(name, one, shared)
    return "\n\n".join(parts)


def _shared_options(commands: Iterable[Command]) -> dict[tuple[str, str], click.Parameter]:
    """Those that many commands have, by their flag and help. The most common come first."""
    options = [one for command in commands for one in command.params]
    examples = {_key(one): one for one in reversed(options)}
    counts = Counter(map(_key, options)).most_common()
    return {key: examples[key] for key, count in counts if count >= _FEWEST_SHARING}


def _section(
    name: str, command: Command, shared: dict[tuple[str, str], click.Parameter]
) -> Iterator[str]:
    yield f"## gpuledger {name}"
    yield _prose(command.description)
    yield code("\n".join(command.examples), "sh")
    own = [one for one in command.params if _key(one) not in shared]
    if own:
        yield _list(own)
    flags = [
        f"`{one.opts[0] if _is_plain_option(one) else _usage(one)}`"
        for one in command.params
        if _key(one) in shared
    ]
    takes = f"It {'also ' * bool(own)}takes these [shared options](#shared-options): "
    more = f"[Read more](../{topic_page(name)})."
    yield f"{takes}{', '.join(flags)}. {more}" if flags else more


def _list(parameters: Iterable[click.Parameter]) -> str:
    """Not a table, whose columns are too narrow on a phone, and cannot hold `a|b`."""
    items = []
    for one in parameters:
        meaning, _, default = _help(one).partition(" Default: ")
        given = one.to_info_dict()["default"]
        default = f"`{given}`" if given else _prose(default.removesuffix("."))
        end = " Required." if one.required else f" Default: {default}." if default else ""
        items.append(f"- **`{_usage(one)}`**: {_prose(meaning)}{end}")
    return "\n".join(items)


def _help(one: click.Parameter) -> str:
    return one.meaning if isinstance(one, Positional) else one.help or ""


def _usage(one: click.Parameter) -> str:
    if isinstance(one, Positional):
        return one.human_readable_name
    if isinstance(one.type, click.Choice):
        return f"{one.opts[0]} {'|'.join(one.type.choices)}"
    return f"{one.opts[0]} {one.metavar or ''}".strip()


def _prose(text: str) -> str:
    """With options, paths and `key=value` as code, since help in a terminal leaves them bare."""
    parts = text.split("`")
    literal = r"(?<![\w-])(--[a-z][a-z0-9-]*|'?\w+=[^\s']*[\w*]'?|(?:~/|/etc|http:|\$GPU)[^\s,]*\w)"
    parts[::2] = (re.sub(literal, r"`\1`", part) for part in parts[::2])
    return "`".join(parts)


def _is_plain_option(one: click.Parameter) -> bool:
    return isinstance(one, click.Option) and not isinstance(one.type, click.Choice)


def _key(one: click.Parameter) -> tuple[str, str]:
    return one.opts[0], _help(one)


def _link(name: str) -> str:
    return f"[`gpuledger {name}`](#gpuledger-{name.replace(' ', '-')})"
