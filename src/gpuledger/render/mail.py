"""A document as a message: plain text for chats and mail, and HTML that mail clients can show.

Neither has charts, and neither wraps lines, since the reader's program does.
"""

from collections.abc import Iterator

from rich.cells import cell_len

from gpuledger.render import document as model
from gpuledger.render.caveats import Caveats
from gpuledger.render.document import Blocks, Document, Table
from gpuledger.render.text import printable


def as_text(document: Document) -> str:
    return "\n".join(map(printable, _lines(document.content(page=False), document)))


def as_html(document: Document) -> str:
    from gpuledger.render.html import fill  # a chat needs no templates

    return fill("mail.html", document=document)


def _lines(blocks: Blocks, document: Document) -> Iterator[str]:
    for block in model.shown(blocks, page=False):
        match block:
            case model.Headline():
                yield from filter(None, (block.text, *block.lead))
            case model.Text() if block.text:
                yield " " * block.indent + block.label + "".join(block.text)
            case model.Listing():
                yield from ("", *block.text.splitlines())
            case model.Facts():
                yield from map(": ".join, block.values.items())
            case model.Items():
                for label, text, source in block.items:
                    yield "- " + f"{label}: " * bool(label) + text + f" ({source})" * bool(source)
            case model.Issues():
                for place, one in enumerate(block.issues, 1):
                    yield f"{place}. {one.subject} {one.summary}: {one.amount}"
                    yield f"   Owner: {one.owner}. {one.evidence}"
                    yield f"   Fix: {one.fix}"
            case model.Warnings():
                caveats = Caveats(document.warnings or () if block.texts is None else block.texts)
                yield from filter(None, (*caveats.grave, caveats.notes))
            case model.Figures():
                for figure in block.figures:
                    notes = "; ".join(filter(None, (figure.range, figure.note, figure.aside)))
                    yield f"{figure.label}: {figure.value}" + f" ({notes})" * bool(notes)
            case model.Table():
                yield from (*_columns(block), *block.notes)
            case model.Section():
                yield from ("", block.title.upper()) if block.title else ("",)
                yield from _lines(block.blocks, document)
            case model.Sheet():
                yield from ("", *_lines(block.blocks, document))


def _columns(table: Table) -> list[str]:
    body = [["  " * row.depth + row.cells[0], *row.cells[1:]] for row in table.rows]
    rows = [list(map(printable, row)) for row in (table.header, *body)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return cell + gap if table.is_text(column) else gap + cell

    return ["  ".join(padded(*pair) for pair in enumerate(row)).rstrip() for row in rows]
