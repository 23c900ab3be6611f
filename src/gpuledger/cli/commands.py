"""Click commands from annotated functions.

A parameter is one option, or a dataclass of options that several commands share. Typer has no
such groups, and takes a tenth of a second longer to start.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from pathlib import Path
from textwrap import dedent, indent
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import click

from gpuledger.cli.overview import topic_page


@dataclass(frozen=True)
class Option:
    flag: str | None = None  # None: the parameter's name, with dashes
    metavar: str | None = None
    help: str = ""
    min: int | None = None
    max: int | None = None


class Argument(Option):
    """A parameter that is given by its position."""


class Command(click.Command):
    """Its help is a description and then, after a line with `\\b`, a heading and examples."""

    @property
    def description(self) -> str:
        return (self.help or "").partition("\b")[0].strip()

    @property
    def examples(self) -> list[str]:
        """Each may go on over several lines, as in a shell."""
        lines = dedent((self.help or "").partition("\b")[2].partition(":\n")[2])
        return re.split(r"(?<!\\)\n", lines)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        formatter.write_text(f"Read more in docs/{topic_page(ctx.command_path.partition(' ')[2])}")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Click itself explains no arguments."""
        if arguments := [one for one in self.params if isinstance(one, Positional)]:
            with formatter.section("Arguments"):
                formatter.write_dl([(one.human_readable_name, one.meaning) for one in arguments])
        click.Command.format_options(self, ctx, formatter)


class Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order given, rather than the alphabet's."""
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Given alone, it prints its help, and that is no error."""
        return super().parse_args(ctx, args if args or ctx.resilient_parsing else ["--help"])

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_commands(formatter, {"Commands": self.commands})


def write_commands(
    formatter: click.HelpFormatter, sections: Mapping[str, Mapping[str, click.Command]]
) -> None:
    """Under each heading, its commands with their first sentence and their first example."""
    width = max(len(name) for commands in sections.values() for name in commands) + 2
    for heading, commands in sections.items():
        with formatter.section(heading):
            for name, one in commands.items():
                assert isinstance(one, Command)
                formatter.write(f"  {name:{width}}{one.short_help}\n")
                formatter.write(indent(f"$ {one.examples[0]}\n", " " * (width + 2)))


class _WholeNumber(click.IntRange):
    name = "whole number"


class Positional(click.Argument):
    meaning = ""


def command(
    function: Callable[..., None], name: str = "", cls: type[Command] = Command, **settings: Any
) -> Command:
    """The function's docstring is the help. `settings` are those of Click's context."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for parameter in inspect.signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(groups[parameter.name]).parameters.values()
        else:
            parameters.append(parameter)

    def run(**given: Any) -> None:
        given = {key: list(v) or None if isinstance(v, tuple) else v for key, v in given.items()}
        for key, group in groups.items():
            given[key] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        function(**given)

    options = [_click_parameter(parameter) for parameter in parameters]
    text = inspect.getdoc(function) or ""
    summary = text.partition("\n")[0].partition(". ")[0].removesuffix(".") + "."
    return cls(name or function.__name__, settings, run, options, text, short_help=summary)


def _click_parameter(parameter: inspect.Parameter) -> click.Parameter:
    kind, option = get_args(parameter.annotation)
    if isinstance(kind, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    if many := get_origin(kind) is list:
        (kind,) = get_args(kind)
    settings: dict[str, Any] = {"metavar": option.metavar, "type": _click_type(kind, option)}
    settings["shell_complete"] = _suggest
    settings["required"] = parameter.default is parameter.empty
    if parameter.default not in (parameter.empty, None):
        settings["default"] = parameter.default
    if isinstance(option, Argument):
        argument = Positional([parameter.name], nargs=-1 if many else 1, **settings)
        argument.meaning = option.help
        return argument
    names = [option.flag or "--" + parameter.name.replace("_", "-"), parameter.name]
    settings |= {"is_flag": True} if kind is bool else {"show_default": True}
    return click.Option(names, help=option.help, multiple=many, **settings)


def _suggest(context: click.Context, option: click.Parameter, typed: str) -> list[Any]:
    from gpuledger.cli.completion import suggest

    return suggest(context, option, typed)


def _click_type(kind: type, option: Option) -> object:
    if kind is Path:  # whoever opens it says what is wrong with it
        return click.Path(path_type=Path, readable=False)
    if issubclass(kind, Enum):
        return click.Choice(kind)
    return kind if option.min is None else _WholeNumber(option.min, option.max)
