"""Sums that are unknown when one of their terms is. SQL's own would count that term as zero."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise

import duckdb

_WORD = re.compile(r'"((?:[^"]|"")*)"|\w+|\S')


class Tokens:
    """A query's pieces of text, which join to give it back, and the word that each begins with."""

    def __init__(self, query: str) -> None:
        text = query.encode()
        found = duckdb.tokenize(query)
        starts = [start for start, _ in found]
        self.pieces = [text[a:b].decode() for a, b in pairwise([*starts, len(text)])]
        matches = (_WORD.match(piece) for piece in self.pieces)
        self.words = [(match[1] or match[0]).lower() if match else "" for match in matches]

    def word(self, position: int) -> str:
        return self.words[position] if position < len(self.words) else ""

    def text(self, first: int, last: int) -> str:
        return "".join(self.pieces[first:last])

    def past_brackets(self, opening: int) -> int:
        depth = 0
        for position in range(opening, len(self.words)):
            depth += (self.words[position] == "(") - (self.words[position] == ")")
            if not depth:
                return position + 1
        return len(self.words)

    def aliases_around(self, position: int) -> Iterator[str]:
        """The name, with or without AS, of each selected term that holds this word."""
        depth, named = 0, False
        for at in range(position + 1, len(self.words)):
            word, before = self.words[at], self.words[at - 1]
            depth += (word == "(") - (word == ")")
            if depth < 0:
                depth, named = 0, False
            elif depth == 0 and word in (",", "from") and not named:
                named = True
                if before.replace(" ", "_").isidentifier():
                    yield before


def _with_aliases(tokens: Tokens, columns: Collection[str]) -> set[str]:
    """An outer sum knows a column by the name that an inner query gave it."""
    names, count = set(columns), 0
    while count < len(names):
        count = len(names)
        for position, word in enumerate(tokens.words):
            if word in names:
                names.update(tokens.aliases_around(position))
    return names


def with_strict_sums(query: str, columns: Collection[str]) -> str:
    """The query, with each `sum` over one of these columns null where any of its terms is."""
    tokens = Tokens(query)
    if set(columns).isdisjoint(tokens.words):
        return query
    names = _with_aliases(tokens, columns)
    parts, position = [], 0
    while position < len(tokens.words):
        is_sum = tokens.words[position : position + 2] == ["sum", "("]
        closed = tokens.past_brackets(position + 1) if is_sum else position
        if names.isdisjoint(tokens.words[position:closed]):
            parts.append(tokens.pieces[position])
            position += 1
            continue
        end = tokens.past_brackets(closed + 1) if tokens.word(closed) == "filter" else closed
        if tokens.word(end) == "over":
            end = tokens.past_brackets(end + 1)
        first = position + 2 + (tokens.word(position + 2) in ("distinct", "all"))
        term = with_strict_sums(tokens.text(first, closed - 1), names)
        lacking = f"bool_or(({term}\n) IS NULL) {tokens.text(closed, end)}\n"
        total = f"{tokens.text(position, first)}{term}\n) {tokens.text(closed, end)}\n"
        parts.append(f"if({lacking}, NULL, {total}) ")
        position = end
    return "".join(parts)
