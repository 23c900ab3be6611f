"""Click commands from annotated functions.

A parameter is one option, or a dataclass of options that several commands share. Typer has no
such groups, and takes a tenth of a second longer to start.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import click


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
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Click itself explains no arguments."""
        if arguments := [one for one in self.params if isinstance(one, _Positional)]:
            with formatter.section("Arguments"):
                formatter.write_dl([(one.human_readable_name, one.meaning) for one in arguments])
        click.Command.format_options(self, ctx, formatter)


class Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order given, rather than the alphabet's."""
        return list(self.commands)


class _WholeNumber(click.IntRange):
    name = "whole number"


class _Positional(click.Argument):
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
    settings["required"] = parameter.default is parameter.empty
    if parameter.default not in (parameter.empty, None):
        settings["default"] = parameter.default
    if isinstance(option, Argument):
        argument = _Positional([parameter.name], nargs=-1 if many else 1, **settings)
        argument.meaning = option.help
        return argument
    names = [option.flag or "--" + parameter.name.replace("_", "-"), parameter.name]
    settings |= {"is_flag": True} if kind is bool else {"show_default": True}
    return click.Option(names, help=option.help, multiple=many, **settings)


def _click_type(kind: type, option: Option) -> object:
    if kind is Path:  # whoever opens it says what is wrong with it
        return click.Path(path_type=Path, readable=False)
    if issubclass(kind, Enum):
        return click.Choice(kind)
    return kind if option.min is None else _WholeNumber(option.min, option.max)
