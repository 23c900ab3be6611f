"""Every command's JSON keys. Keys and types come from its answers, and meanings from keys/*.txt."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from string import Template
from typing import Any

import click

from gpuledger.cli import command_line
from gpuledger.query import meanings
from scripts.reference.json.answers import answers
from scripts.reference.json.descriptions import COMMON, Descriptions, Line

_INTRODUCTION = """\
# JSON keys

This page lists the keys that each command prints with `--format json`, and what its
`--format csv` holds. Objects that several commands share are described once, under
[Shared objects](#shared-objects). A new release may add keys, so ignore those that you do not know.

- **Null means unknown**, never zero. Any number, string or time is null where the records or prices
  do not give it. A description says so if null has another meaning, or a key can be absent.
- **A key's name ends in its unit**: `_s` is seconds, `_ms` milliseconds, and `_mib` MiB.
- **Numbers are not rounded.** Shares and ratios, MFU among them, run from 0 to 1.
- **Costs and prices** are in the answer's `currency`. Amounts that are billed are exact decimal
  strings, such as `"1250.00"`.
- **Times** are ISO 8601 in UTC, such as `"2026-03-02T09:30:00Z"`. Ids of jobs are strings.
"""


def page() -> str:
    return page_of(answers())


def page_of(found: dict[str, list[Any]]) -> str:
    """Raises AssertionError where the descriptions and these answers differ."""
    described = Descriptions(_source())
    commands = list(_commands())
    faults = [f"{name}: no example runs it" for name in commands if name not in found]
    faults += described.faults(found)
    assert not faults, "\n".join(["Mend scripts/reference/json:", *faults])
    parts = [_INTRODUCTION, ", ".join(_link(name, f"`{name}`") for name in sorted(commands)) + "\n"]
    for name, section in described.sections.items():
        if name == COMMON:
            parts.append("## Shared objects\n\nThe commands above link to these.\n")
        level = "##" if name in commands else "###"
        parts += [f"{level} {name}\n", *[f"{section.text}\n"] * bool(section.text)]
        parts.append("".join(_bullets(section.children)))
    return "\n".join(parts)


def _source() -> str:
    files = sorted((Path(__file__).parent / "keys").glob("*.txt"))
    shared = {
        name: "\n".join(f"{key}: {meaning}" for key, meaning in getattr(meanings, name).items())
        for name in ("LINES", "RATIOS", "OTHER_FIGURES", "FINDING")
    }
    return Template("\n".join(file.read_text("utf-8") for file in files)).substitute(shared)


def _commands(group: click.Group = command_line) -> Iterator[str]:
    """Those that have --format json."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from (f"{name} {below}" for below in _commands(command))
        elif command and any(option.name == "format" for option in command.params):
            yield name


def _link(heading: str, words: str = "") -> str:
    return f"[{words or heading}](#{heading.lower().replace(' ', '-')})"


def _bullets(lines: list[Line], indent: str = "") -> Iterator[str]:
    for line in lines:
        if line.form == "+":
            head = f"All the keys of {_link(line.shape)}"
        elif line.form == "&":
            head = f"{_link(COMMON)}: {', '.join(f'`{name}`' for name in line.names)}"
        else:
            typed = groupby(line.names, lambda name, line=line: _type(line, name))
            head = ", ".join(
                f"{', '.join('*each key*' if n == '*' else f'`{n}`' for n in names)} ({kind})"
                for kind, names in typed
            )
        colon = ". " if line.form else ": "
        yield f"{indent}- {head}{colon + line.text if line.text else ''}\n"
        yield from _bullets(line.children, f"{indent}    ")


def _type(line: Line, name: str) -> str:
    kind = line.type_of(name)
    if not line.shape:
        return kind
    return f"list of {_link(line.shape)}" if kind.startswith("list") else _link(line.shape)
