"""Slurm host lists and index ranges."""

import itertools
import math
import re
from collections.abc import Iterable
from functools import lru_cache

MAX_NAMES = 200_000
MAX_NAME_CHARS = 253  # the longest name in DNS

_FEW = 32  # longer lists would fill the memory if they were remembered
_ITEM = re.compile(r"(?:\[[^\[\]]*\]|[^,\s\[\]])+")
_SIMPLE = re.compile(r"([\w.-]{1,200})\[([0-9]{1,9})-([0-9]{1,9})\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?\s*")

_Ranges = list[tuple[range, int]]  # each with its width in digits


class TooManyNames(ValueError):
    pass


def expand_hosts(text: str) -> tuple[str, ...]:
    """`b[09-10],g9` -> b09, b10, g9. Raises ValueError with the cause."""
    if simple := _simple(text):
        stem, numbers, width = simple
        return tuple([stem + str(number).zfill(width) for number in numbers])
    return (_remembered if count_hosts(text) <= _FEW else _expand)(text)


def count_hosts(text: str) -> int:
    """Without making their names, so a repeated one counts twice. Raises as `expand_hosts`."""
    return len(simple[1]) if (simple := _simple(text)) else _parse(text)[0]


def expand_ranges(text: str) -> tuple[str, ...]:
    """`08-10,12` -> 08, 09, 10, 12. Raises ValueError with the cause."""
    return _numbers(_ranges(text))


def fold_hosts(names: Iterable[str]) -> list[str]:
    """b09, b10, g9 -> `b[09-10]`, g9. Each item expands to the names that it stands for."""
    items, numbered = [], dict[tuple[str, int], list[int]]()
    for name in set(names):
        if match := re.fullmatch(r"(.*?)([0-9]{1,18})", name):
            numbered.setdefault((match[1], len(match[2])), []).append(int(match[2]))
        else:
            items.append(name)
    for (stem, width), numbers in numbered.items():
        ranges = []
        for _, run in itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
            texts = [str(number).zfill(width) for _, number in run]
            ranges.append(f"{texts[0]}-{texts[-1]}" if texts[1:] else texts[0])
        items.append(f"{stem}[{','.join(ranges)}]" if numbers[1:] else stem + ranges[0])
    return sorted(items, key=lambda item: item.replace("[", ""))


def _simple(text: str) -> tuple[str, range, int] | None:
    """The stem, numbers and their width, of a valid list such as `b[09-10]`, which most are."""
    if not (match := _SIMPLE.fullmatch(text)):
        return None
    numbers = range(int(match[2]), int(match[3]) + 1)
    return (match[1], numbers, len(match[2])) if 0 < len(numbers) <= MAX_NAMES else None


def _expand(text: str) -> tuple[str, ...]:
    hosts: list[str] = []
    for pieces in _parse(text)[1]:
        choices = ((piece,) if isinstance(piece, str) else _numbers(piece) for piece in pieces)
        hosts += map("".join, itertools.product(*choices))
    return tuple(dict.fromkeys(hosts))


_remembered = lru_cache(maxsize=2**15)(_expand)


@lru_cache(maxsize=2**15)
def _parse(text: str) -> tuple[int, list[list[str | _Ranges]]]:
    if _ITEM.sub("", text).strip(", \t\r\n"):
        raise ValueError(f"the host list {text[:80]!r} has an unmatched bracket")
    count, items = 0, []
    for item in _ITEM.findall(text):
        parts = re.split(r"[\[\]]", item)
        if sum(map(len, parts[::2])) + len(parts) // 2 > MAX_NAME_CHARS:
            raise ValueError(f"a name in {text[:80]!r} is over {MAX_NAME_CHARS} characters")
        pieces = [_ranges(part) if index % 2 else part for index, part in enumerate(parts)]
        count += math.prod(_size(piece) for piece in pieces if not isinstance(piece, str))
        if count > MAX_NAMES:
            raise TooManyNames(f"the host list {text[:80]!r} names over {MAX_NAMES:,} hosts")
        items.append(pieces)
    return count, items


def _ranges(text: str) -> _Ranges:
    ranges = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if not match:
            raise ValueError(f"{text[:80]!r} is not a list of ranges such as 0-3,6")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise ValueError(f"the range {part!r} runs backwards")
        ranges.append((range(first, last + 1), len(match[1])))
    if _size(ranges) > MAX_NAMES:
        raise TooManyNames(f"the range {text[:80]!r} holds over {MAX_NAMES:,} numbers")
    return ranges


def _size(ranges: _Ranges) -> int:
    return sum(len(numbers) for numbers, _ in ranges)


def _numbers(ranges: _Ranges) -> tuple[str, ...]:
    return tuple(str(number).zfill(width) for numbers, width in ranges for number in numbers)
