"""Slurm's default tables, whose columns a line of dashes marks."""

from gpuledger.sources.base import InputFile

import re
from dataclasses import dataclass

_RULE = re.compile(r" *-+( +-+)+ *")


@dataclass(frozen=True)
class FixedWidth:
    names: tuple[str, ...]  # in lower case
    spans: tuple[tuple[int, int], ...]
    rule_index: int

    @classmethod
    def find(cls, lines: list[str]) -> "FixedWidth | None":
        for index, line in enumerate(lines[1:], 1):
            if _RULE.fullmatch(line):
                spans = tuple(match.span() for match in re.finditer("-+", line))
                names = (lines[index - 1][a:b].replace(" ", "").lower() for a, b in spans)
                return cls(tuple(names), spans, index)
        return None

    def is_data(self, line: str) -> bool:
        """False for blank lines, and for the headings of an export appended to the first."""
        heading = line.replace(" ", "").lower().strip("\ufeff") == "".join(self.names)
        return bool(line.strip()) and not heading and not _RULE.fullmatch(line)

    def cells(self, line: str) -> list[str]:
        raw = line.encode()  # Slurm pads bytes, not characters
        return [raw[a:b].decode(errors="replace").strip() for a, b in self.spans]


_HEADER_WITHIN_LINES = 20  # a saved terminal has prompts and warnings above it


def top_lines(file: InputFile) -> list[str]:
    return file.head.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]


