"""Reading the descriptions of JSON keys, and holding them against real answers.

`## NAME` starts a command's or a shared object's keys, and `| ` a line of prose about it. Then:

    a, b: text         keys, with those of their objects indented by two spaces beneath
    a = NAME: text     an object, or a list of them, that has the keys of that section
    a <type>: text     a key that the examples give only as null, or as an empty list
    a ...: text        an object in a format that is described elsewhere
    *: text            every key of an object whose keys are data, such as teams' names
    + NAME: text       all the keys of that section
    & a, b             those keys of the section "Common keys"

The text of a key that is sometimes absent has the word "only". That of an object, a list or a
boolean which is sometimes null has the word "null".
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

COMMON = "Common keys"

_KEYS = re.compile(
    r"(?P<names>[\w*, ]+?)(?: = (?P<shape>[\w ]+))?(?: <(?P<stated>[\w ]+)>)?(?P<opaque> \.\.\.)?"
)
_NOT_PLAIN = re.compile("object|list|boolean")
_STRINGS = {
    "time": re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z"),
    "date": re.compile(r"\d{4}-\d\d-\d\d"),
    "decimal string": re.compile(r"-?\d+\.\d+"),
}


@dataclass(eq=False)
class Line:
    place: str
    text: str = ""
    form: str = ""  # + or &, where it stands for keys of another section
    names: list[str] = field(default_factory=list)
    shape: str = ""
    stated: str = ""
    opaque: bool = False
    children: list["Line"] = field(default_factory=list)
    seen: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # types, by key

    def type_of(self, name: str) -> str:
        kinds = self.seen[name] - {"null", "list"}
        if self.shape and not kinds:
            return "list" if "list" in self.seen[name] else "object"
        return " or ".join(sorted(kinds)) or self.stated

    def says(self, word: str) -> bool:
        return word in self.text.lower()


class Descriptions:
    def __init__(self, source: str) -> None:
        self.sections: dict[str, Line] = {}
        above: list[Line] = []
        for row in filter(None, source.splitlines()):
            if row.startswith("## "):
                above = [Line(row[3:])]
                self.sections[row[3:]] = above[0]
            elif row.startswith("|"):
                above[0].text = f"{above[0].text}\n{row[2:]}".lstrip()
            else:
                del above[(len(row) - len(row.lstrip())) // 2 + 1 :]
                line = _parsed(row.strip(), above[-1].place)
                above[-1].children.append(line)
                above.append(line)

    def faults(self, answers: dict[str, list[Any]]) -> list[str]:
        """Where the answers, by their sections, differ from what is described."""
        found = []
        for name, examples in answers.items():
            section = self.sections.get(name, Line(name))
            found += [fault for one in examples for fault in self._match(one, section, name)]
        for section in self.sections.values():
            found += _unseen(section.children)
        return list(dict.fromkeys(found))

    def _keys(self, lines: list[Line]) -> dict[str, list[Line]]:
        """For each key, the lines that lead to it. The last describes it."""
        keys: dict[str, list[Line]] = {}
        for line in lines:
            if not line.form:
                keys |= {name: [line] for name in line.names}
                continue
            others = self._keys(self.sections[line.shape].children)
            keys |= {name: [line, *others[name]] for name in line.names or others}
        return keys

    def _match(self, value: Any, parent: Line, path: str) -> Iterator[str]:
        if isinstance(value, list):
            for item in value:
                yield from self._match(item, parent, path)
        if not isinstance(value, dict) or parent.opaque:
            return
        keys = self._keys(self.sections.get(parent.shape, parent).children)
        for name in keys.keys() - value.keys() - {"*"}:
            if not any(line.says("only") for line in keys[name]):
                yield f"{path}.{name}: it can be absent, and is not described so"
        for key, item in value.items():
            name = key if key in keys else "*"
            if name not in keys:
                yield f"{path}.{key}: it has no description"
                continue
            for line in keys[name]:
                line.seen[name].add(_type(item))
            yield from self._match(item, keys[name][-1], f"{path}.{name}")


def _parsed(row: str, above: str) -> Line:
    head, _, text = row.partition(": ")
    place = f"{above}.{head}"
    if head.startswith("+ "):
        return Line(place, text, "+", shape=head[2:])
    if head.startswith("& "):
        return Line(place, text, "&", head[2:].split(", "), COMMON)
    parts = _KEYS.fullmatch(head)
    assert parts, f"{place}: this line cannot be read"
    names, shape, stated = parts["names"].split(", "), parts["shape"] or "", parts["stated"] or ""
    assert text or shape, f"{place}: it has no description"
    return Line(place, text, "", names, shape, stated, bool(parts["opaque"]))


def _unseen(lines: list[Line]) -> Iterator[str]:
    for line in lines:
        for name in line.names:
            kind = line.type_of(name)
            if not line.seen[name]:
                yield f"{line.place}: no answer has {name}"
            elif line.form:
                continue
            elif not kind or line.stated not in ("", kind):
                yield f"{line.place}: {name} is {kind or 'of unknown type'} in the answers"
            elif _NOT_PLAIN.match(kind) and "null" in line.seen[name] and not line.says("null"):
                yield f"{line.place}: {name} can be null, and is not described so"
        if any(line.seen.values()):
            yield from _unseen(line.children)


def _type(value: Any) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return "boolean"
        case int() | float():
            return "number"
        case str():
            return next(
                (kind for kind, form in _STRINGS.items() if form.fullmatch(value)), "string"
            )
        case list():
            return f"list of {_type(value[0])}s" if value else "list"
    return "object"
