"""What the model must know and do, as read from the options of `plan ladder`."""

import math
import re
from dataclasses import dataclass

from gpuledger.errors import InputError
from gpuledger.parsing import durations, quantities
from gpuledger.parsing.durations import MONTH_S

NEEDS = {
    "citations": "answers name their sources",
    "permissions": "users may see different parts of the knowledge",
    "whole": "an answer draws on all of the knowledge at once",
    "behaviour": "a style, format or skill that prompts have failed to give",
    "private": "no text may go to an API",
    "provenance": "control of every text that the model was trained on",
}
# Of English prose: three quarters of a word or four bytes a token, and 500 words a page.
_TOKENS_IN = {"token": 1, "word": 4 / 3, "page": 2000 / 3}
_TOKENS_IN |= {"kb": 250, "mb": 250e3, "gb": 250e6, "tb": 250e9}
_MOST_TOKENS = 1e15
_EVERY = {"hourly": "1h", "daily": "1d", "weekly": "1w", "monthly": "1mo", "quarterly": "3mo"}
_EVERY |= {"yearly": "1y"}

RUNGS = ("prompting", "cached_context", "rag", "fine_tuning", "from_scratch")


@dataclass(frozen=True)
class Problem:
    """What the model must know and do."""

    knowledge_tokens: int
    changes_every_s: float  # infinite: never
    queries_per_month: float
    question_tokens: int  # with the instructions
    answer_tokens: int
    needs: frozenset[str]

    @property
    def changes_per_month(self) -> float:
        return MONTH_S / self.changes_every_s


def read_knowledge(text: str, option: str) -> int:
    """The tokens in `2M`, `300 pages` or `50MB`."""
    parts = re.fullmatch(rf"(?is)(.*?)\s*(?:({'|'.join(_TOKENS_IN)})s?)?", text.strip())
    assert parts
    try:
        tokens = quantities.amount(parts[1], option) * _TOKENS_IN[(parts[2] or "token").lower()]
    except InputError:
        cure = "Give tokens, words, pages or bytes of plain text: 2M, '300 pages' or 50MB."
        raise InputError(f"{option} {text!r} is not a size", cure) from None
    if tokens > _MOST_TOKENS:
        raise InputError(f"{option} {text!r} is too large", "Give at most 1,000T tokens.")
    return round(tokens)


def read_changes(text: str, option: str) -> float:
    """The seconds between changes: `daily`, `6h`, `never`."""
    if (word := text.strip().lower()) == "never":
        return math.inf
    every = _EVERY.get(word, word.removeprefix("every "))
    if not re.search(r"\d", every):
        cure = f"Give {', '.join(_EVERY)}, never, or a time such as 6h."
        raise InputError(f"{option} {text!r} does not say how often", cure)
    if (seconds := durations.duration_s(every, option)) < 1:
        raise InputError(f"{option} {text!r} is under a second", "Give 1s or more, or never.")
    return seconds


def read_needs(texts: list[str], option: str) -> frozenset[str]:
    words = {word.strip() for text in texts for word in text.lower().split(",")} - {""}
    needs = frozenset("behaviour" if word in ("behavior", "style") else word for word in words)
    if unknown := sorted(needs - set(NEEDS)):
        raise InputError(f"{option} {unknown[0]!r} is not known", f"Give {', '.join(NEEDS)}.")
    return needs


def read_setups(texts: list[str]) -> dict[str, float]:
    """Dollars by rung, from options such as `rag=20k`."""
    setups = {}
    for text in texts:
        name, equals, price = text.partition("=")
        name = name.strip().lower().replace("-", "_")
        if not equals or name not in RUNGS:
            cure = f"Write it as rag=20k. The rungs are {', '.join(RUNGS)}."
            raise InputError(f"--setup {text!r} is not a rung and a price", cure)
        setups[name] = quantities.money(price, f"--setup {name}")
    return setups
