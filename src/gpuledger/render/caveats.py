"""Sorts warnings for a reader: beside their figures, on their own, or in one line of notes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gpuledger.records.caveats import CAPACITY, COST, HELD, IDLE, bearing_of

# What a bill calls each figure that it shows, in its own order.
IN_BILL = dict.fromkeys((*CAPACITY, *HELD, *COST), "amount") | dict.fromkeys(IDLE, "idle")


@dataclass(frozen=True)
class Footnote:
    number: int
    label: str
    text: str


class Caveats:
    """Without `labels`, the answer is one figure, and all that changes it stands beneath it."""

    def __init__(self, texts: Iterable[str], labels: Mapping[str, str] | None = None) -> None:
        texts, labels = list(dict.fromkeys(texts)), labels or {}
        briefs = dict.fromkeys(brief for text in texts if (brief := bearing_of(text).brief))
        self.notes = " ".join(f"{brief}." for brief in briefs)
        self.grave = [text for text in texts if not bearing_of(text).brief]
        self.loose = [text for text in self.grave if not bearing_of(text).figure]
        order = ["", *labels.values()]
        placed = [
            (labels.get(figure, ""), text)
            for text in self.grave
            if (figure := bearing_of(text).figure)
        ]
        placed.sort(key=lambda pair: order.index(pair[0]))
        self.footnotes = [Footnote(number, *pair) for number, pair in enumerate(placed, 1)]

    def of(self, *labels: str) -> list[Footnote]:
        return [one for one in self.footnotes if one.label in labels]

    def marked(self, words: str, label: str) -> str:
        """The words, with the numbers of that figure's footnotes: `active [1,2]`."""
        numbers = ",".join(str(one.number) for one in self.of(label))
        return f"{words} [{numbers}]" if numbers else words


def as_json(texts: Iterable[str]) -> dict[str, Any]:
    """The keys `warnings` and `caveats` of a result."""
    bearings = [(str(text), bearing_of(text)) for text in texts]
    return {
        "warnings": [text for text, _ in bearings],
        "caveats": [
            {
                "text": text,
                "figure": bearing.figure,
                "gpu_hours": bearing.gpu_hours,
                "cost": bearing.cost,
                "routine": bearing.brief is not None,
            }
            for text, bearing in bearings
        ],
    }
