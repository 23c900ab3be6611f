"""A part that another subject adds to a report or a job: findings, training, serving."""

from dataclasses import dataclass, field
from typing import Any

from gpuledger.render.document import Table


@dataclass(frozen=True)
class Section:
    title: str
    json: dict[str, Any]  # keys at the top of the result's JSON
    summary: list[str] = field(default_factory=list)  # a few lines, for the terminal
    sentences: list[str] = field(default_factory=list)  # with the tables, for a page
    tables: list[Table] = field(default_factory=list)
