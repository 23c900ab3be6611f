"""Policies, scripts and manifests as text, with what they leave out at the top."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from gpuledger.policy.changes import CONF_TITLE, Omission
from gpuledger.render.text import printable
from gpuledger.replay.policy import Policy


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Kubernetes reads a bare y, n or 1e3 as a boolean or a number, and PyYAML does not.
        doubtful = data[:1].isdigit() or data in ("y", "n", "Y", "N")
        style = "|" if "\n" in data else '"' if doubtful else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def yaml_file(title: str, omissions: Sequence[Omission], documents: Iterable[Any]) -> str:
    body = yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    return _heading(title, omissions) + body


def policy_keys(policy: Policy) -> Any:
    """Only those that were set, as one would type them."""
    return _without_point_zero(
        policy.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    )


def policy_file(title: str, omissions: Sequence[Omission], policy: Policy) -> str:
    return yaml_file(title, omissions, [policy_keys(policy)])


def shell_script(
    title: str, omissions: Sequence[Omission], conf: Sequence[str], commands: Sequence[str]
) -> str:
    needed = _comments(["", CONF_TITLE, *_indented(conf)])
    lines = "".join(f"{command}\n" for command in commands)
    return f"#!/bin/sh\n{_heading(title, omissions)}{needed}set -eu\n{lines}"


def command(*words: str) -> str:
    return shlex.join(words)


def _heading(title: str, omissions: Sequence[Omission]) -> str:
    listed = ["", "Left out, or carried over only in part:", *_indented(omissions)]
    return _comments([title, *(listed if omissions else [])])


def _indented(lines: Iterable[object]) -> list[str]:
    return [f"  {line}" for line in lines]


def _comments(lines: Iterable[str]) -> str:
    return "".join(f"# {printable(line)}".rstrip() + "\n" for line in lines)


def _without_point_zero(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_point_zero(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_without_point_zero, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
