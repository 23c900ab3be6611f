"""gpuledger completion, and the values that Tab offers for an option."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

import click
from click import shell_completion
from click.shell_completion import CompletionItem

from gpuledger.cli.commands import Argument, command
from gpuledger.ledger.keys import KEYS

_VARIABLE = "_GPULEDGER_COMPLETE"
# By option, or by command and option.
_WORDS = {
    "--month": "last",
    "--server": "none",
    "--ray": "auto",
    "--network": "infiniband ethernet",
    "--trainer": "tuned plain",
    "--changes": "hourly daily weekly monthly yearly never",
    "--need": "citations permissions whole behaviour private provenance",
    "train --precision": "bf16 fp16 fp8 mxfp8 nvfp4",
    "serve --precision": "bf16 fp16 fp8 int8 fp4 int4",
}


class Shell(StrEnum):
    bash = "bash"
    zsh = "zsh"
    fish = "fish"


@shell_completion.add_completion_class
class _Bash(shell_completion.BashComplete):
    """Bash makes three words of `team=nlp`, and Click's script would put a space after `team=`."""

    source_template = shell_completion.BashComplete.source_template.replace(
        "COMPREPLY+=($value)",
        "COMPREPLY+=($value)\n            [[ $value == *= ]] && compopt -o nospace",
    )

    def get_completion_args(self) -> tuple[list[str], str]:
        pieces, incomplete = super().get_completion_args()
        words: list[str] = []
        for piece in [*pieces, incomplete]:
            if words and (piece in ("=", ":") or words[-1].endswith(("=", ":"))):
                words[-1] += piece
            else:
                words.append(piece)
        return words[:-1], words[-1]


@shell_completion.add_completion_class
class _Zsh(shell_completion.ZshComplete):
    """Starts zsh's completion if need be, keeps a typed `--format=`, and leaves `team=` open."""

    source_template = (
        shell_completion.ZshComplete.source_template.replace(
            "    compdef ",
            "    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit }\n    compdef ",
        )
        .replace(
            "    for type key",
            "    compset -P 1 '--*='\n    for type key",
        )
        .replace(
            "compadd -U -V unsorted -a completions",
            "compadd -V unsorted -- ${completions:#*=}\n"
            "        compadd -V unsorted -S '' -- ${(M)completions:#*=}",
        )
    )


@shell_completion.add_completion_class
class _Fish(shell_completion.FishComplete):
    """Click's script would cut a value at a comma, and fish matches the whole of `--by=te`."""

    source_template = shell_completion.FishComplete.source_template.replace(
        'string split ","', 'string split --max 1 ","'
    )

    def format_completion(self, item: CompletionItem) -> str:
        if option := re.match(r"--[\w-]+=", self.get_completion_args()[1]):
            item.value = option[0] + item.value
        return super().format_completion(item)


_SCRIPTS = {Shell.bash: _Bash, Shell.zsh: _Zsh, Shell.fish: _Fish}


def suggest(context: click.Context, option: click.Parameter, typed: str) -> list[CompletionItem]:
    """What may follow an option, or stand for an argument, and begins with what was typed."""
    flag = option.opts[0]
    words = _values(context.command.name, flag, typed)
    if found := [CompletionItem(word) for word in words if word.startswith(typed)]:
        return found
    if option.metavar == "DIR":
        return [CompletionItem(typed, type="dir")]
    if flag in ("--model", "command"):  # a config.json, and the words of a watched command
        return [CompletionItem(typed, type="file")]
    return option.type.shell_complete(context, option, typed)


def _values(command: str | None, flag: str, typed: str) -> Iterable[str]:
    match flag:
        case "--by":
            *earlier, _ = typed.split(",")
            return [",".join([*earlier, key]) for key in KEYS if key not in earlier]
        case "--where" if "=" not in typed:
            return [f"{key}=" for key in KEYS]
        case "--gpu":
            return _gpu_names() + ["cpu"] * (command == "serve")
        case "--model":
            from gpuledger.catalog.models import shipped_models

            return [model.name for model in shipped_models() if model.name]
        case "--timezone":
            from zoneinfo import available_timezones

            return sorted(available_timezones())
    return _WORDS.get(f"{command} {flag}", _WORDS.get(flag, "")).split()


def _gpu_names() -> list[str]:
    """The catalog's families and their variants, spelled so that they need no quotes."""
    from gpuledger.catalog import Catalog

    names = (name for gpu in Catalog() for name in (gpu.family, gpu.name))
    return sorted({re.sub(r"\W+", "-", name.lower()).strip("-") for name in names})


def completion(
    shell: Annotated[Shell, Argument(metavar="SHELL", help="Your shell: bash, zsh or fish.")],
) -> None:
    """Print the script with which Tab completes commands.

    Add it once to the file that your shell reads as it starts, and open a new shell.

    \b
    Examples:
      gpuledger completion bash >> ~/.bashrc
      gpuledger completion zsh >> ~/.zshrc
      gpuledger completion fish >> ~/.config/fish/config.fish
    """
    root = click.get_current_context().find_root().command
    # The blank line is for a file whose last line has no end.
    print("\n" + _SCRIPTS[shell](root, {}, "gpuledger", _VARIABLE).source())


COMMANDS = [command(completion)]
