"""Every command, argument and option, from the command line's own help."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import click

from gpuledger.cli import command_line
from gpuledger.cli.commands import Command, Positional
from gpuledger.cli.overview import commands_by_audience, topic_page
from scripts.reference._markdown import code, table

_FEWEST_SHARING = 5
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
        _table(shared.values()),
    ]
    for name, one in commands.items():
        parts += _section(name, one, shared)
    return "\n\n".join(parts)


def _shared_options(commands: Iterable[Command]) -> dict[tuple[str, str], click.Option]:
    """Those that many commands have, by their flag and help. The most common come first."""
    options = [one for command in commands for one in _options(command)]
    examples = {_key(one): one for one in reversed(options)}
    counts = Counter(map(_key, options)).most_common()
    return {key: examples[key] for key, count in counts if count >= _FEWEST_SHARING}


def _section(
    name: str, command: Command, shared: dict[tuple[str, str], click.Option]
) -> Iterator[str]:
    yield f"## gpuledger {name}"
    yield _prose(command.description)
    yield code("\n".join(command.examples), "sh")
    own = [one for one in command.params if isinstance(one, Positional) or _key(one) not in shared]
    if own:
        yield _table(own)
    flags = [
        f"`{_usage(one) if isinstance(one.type, click.Choice) else one.opts[0]}`"
        for one in _options(command)
        if _key(one) in shared
    ]
    takes = f"It {'also ' * bool(own)}takes these [shared options](#shared-options): "
    more = f"[Read more](../{topic_page(name)})."
    yield f"{takes}{', '.join(flags)}. {more}" if flags else more


def _table(parameters: Iterable[click.Parameter]) -> str:
    rows = []
    for one in parameters:
        text = one.meaning if isinstance(one, Positional) else one.help
        meaning, _, default = text.partition(" Default: ")
        given = one.to_info_dict()["default"]
        default = f"`{given}`" if given else _prose(default.removesuffix("."))
        rows.append([f"`{_usage(one)}`", _prose(meaning), "required" if one.required else default])
    if any(default for *_, default in rows):
        return table(["Option", "Meaning", "Default"], rows)
    return table(["Option", "Meaning"], (row[:2] for row in rows))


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


def _options(command: Command) -> list[click.Option]:
    return [one for one in command.params if isinstance(one, click.Option)]


def _key(option: click.Option) -> tuple[str, str]:
    return option.opts[0], option.help or ""


def _link(name: str) -> str:
    return f"[`gpuledger {name}`](#gpuledger-{name.replace(' ', '-')})"
