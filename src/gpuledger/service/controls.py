"""The links and controls that the dashboard adds to a document's sections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpuledger.render.document import (
    Block,
    Blocks,
    Controls,
    Document,
    Issues,
    Section,
    Span,
    Table,
)
from gpuledger.service.frame import Links


@dataclass(frozen=True)
class Extras:
    """What a section gains."""

    controls: Sequence[Controls] = ()
    addresses: Sequence[str | None] = ()  # of its table's rows, or of its issues
    after: Sequence[Block] = ()


def with_extras(document: Document, extras: Mapping[str, Extras]) -> Document:
    """`extras` are by the name of their section."""

    def blocks(page: bool) -> Blocks:
        for block in document.blocks(page):
            if isinstance(block, Section):
                added = extras.get(block.name, Extras())
                inner = [linked(one, added.addresses) for one in block.blocks]
                yield replace(block, blocks=inner, controls=added.controls or block.controls)
                yield from added.after
            else:
                yield block

    return replace(document, blocks=blocks)


def linked(block: Block | str | None, addresses: Sequence[str | None]) -> Block | str | None:
    """A table whose first cells, or issues whose subjects, lead to these addresses."""
    links = dict(enumerate(addresses))
    if isinstance(block, Issues):
        issues = [
            replace(one, subject=_link(one.subject, links.get(place)))
            for place, one in enumerate(block.issues)
        ]
        return replace(block, issues=issues)
    if isinstance(block, Table):
        rows = [
            replace(row, cells=[_link(row.cells[0], links.get(place)), *row.cells[1:]])
            for place, row in enumerate(block.rows)
        ]
        notes = [note.replace("--format csv", "the CSV download") for note in block.notes]
        return replace(block, rows=rows, notes=notes)
    return block


def _link(text: str, address: str | None) -> str:
    return Span(text, link=address) if address else text


def link(text: str, address: str) -> Controls:
    return Controls([Span(text, link=address)])


def download(address: str) -> Controls:
    return Controls([Span("↓ CSV", link=address)], "download")


def choices(label: str, addresses: Mapping[str, str], current: str | None) -> Controls:
    """Links by their names, of which one may be the page that is shown."""
    links = [
        Span(name, "strong" if name == current else "", link=address)
        for name, address in addresses.items()
    ]
    return Controls(links, "choices", label)


def pager(links: Links, offset: int, size: int, total: int) -> Controls | None:
    """For a list that shows `size` of `total` rows from `offset` on; None if that is all."""
    if total <= size and not offset:
        return None
    rows = f"{offset + 1:,}–{min(offset + size, total):,}" if offset < total else "None"
    spans: list[str] = [f"{rows} of {total:,}"]
    if offset:
        before = max(min(offset, total) - size, 0)
        spans.append(Span("← Previous", link=links.here(offset=before or None)))
    if offset + size < total:
        spans.append(Span("Next →", link=links.here(offset=offset + size)))
    return Controls(spans, "pager", "Pages of the list")
