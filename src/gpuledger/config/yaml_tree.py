"""YAML as plain values, with the line of each."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from gpuledger.config.yaml_limits import check_yaml
from gpuledger.errors import InputError
from gpuledger.parsing.text import as_text

MAX_BYTES = 4_000_000
MAX_VALUES = 200_000

Keys = tuple[str | int, ...]


@dataclass
class YamlTree:
    """Scalars stay text, for the model to convert: YAML would make 007 seven and `no` false."""

    path: Path
    lines: dict[Keys, int] = field(default_factory=dict)

    def read(self) -> Any:
        try:
            with self.path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise self._error("the file is over 4 MB", "Check that it is the right file.")
            text = as_text(content)
            check_yaml(yaml.parse(text, yaml.SafeLoader), self.path, MAX_VALUES)
            root = yaml.compose(text, Loader=yaml.SafeLoader)
        except OSError as error:
            raise self._error(f"it cannot be read: {error.strerror}", "Check the path.") from None
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            cause = " ".join(filter(None, (error.context, error.problem)))
            cure = (
                'Indent with spaces, close brackets and quotes, and quote values such as "*-dev".'
            )
            line = mark.line + 1 if mark else None
            raise self._error(f"not valid YAML: {cause}", cure, line) from None
        except (yaml.YAMLError, ValueError, OverflowError):
            raise self._error("this is not YAML text", "Save it as plain text.") from None
        return None if root is None else self._value(root, ())

    def line_of(self, keys: Keys) -> int:
        """The line of the deepest of `keys` that the file has."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return self.lines.get(keys, 1)

    def _value(self, node: yaml.Node, keys: Keys) -> Any:
        self.lines.setdefault(keys, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            values = {}
            for name, (key, value) in self._entries(node).items():
                self.lines[*keys, name] = key.start_mark.line + 1
                values[name] = self._value(value, (*keys, name))
            return values
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*keys, index)) for index, item in enumerate(node.value)]
        return None if node.tag.endswith(":null") else node.value

    def _entries(self, node: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's own entries, over those that `<<` merges in."""
        if not isinstance(node, yaml.MappingNode):
            line = node.start_mark.line + 1
            raise self._error("<< merges only mappings", "Point it at keys and values.", line)
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise self._error("a key must be plain text", "Put it in quotes.", line)
            if key.tag.endswith(":merge"):
                for part in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._entries(part) | merged
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                cause = f"the key {key.value!r} is already set on line {first}"
                raise self._error(cause, "Keep one of them, or join their contents.", line)
            else:
                own[key.value] = key, value
        return merged | own

    def _error(self, cause: str, cure: str, line: int | None = None) -> InputError:
        return InputError(cause, cure, file=self.path, line=line)
