"""A digest as plain text and as HTML mail."""

from rich.cells import cell_len

from gpuledger.ledger.show import lines
from gpuledger.notify.digest.show.parts import headline, parts, title
from gpuledger.notify.digest.show.result import Digest
from gpuledger.render.pages import render_page
from gpuledger.render.tables import Table
from gpuledger.render.text import printable


def as_text(digest: Digest) -> str:
    text = [headline(digest)]
    for part in parts(digest):
        text += ["", part.heading.upper(), *part.sentences]
        for number, item in enumerate(part.items, 1):
            text += [f"{number}. {item.title}", f"   {item.evidence}", f"   Fix: {item.fix}"]
        if part.table:
            text += [*_columns(part.table), *part.table.notes]
    return "\n".join(map(printable, text))


def as_html(digest: Digest) -> str:
    return render_page(
        "digest.html",
        title=title(digest),
        headline=headline(digest),
        parts=parts(digest),
        leaves=lines.leaves(digest.week.figures),
    )


def _columns(table: Table) -> list[str]:
    body = [["  " * row.depth + row.cells[0], *row.cells[1:]] for row in table.rows]
    rows = [list(map(printable, row)) for row in (table.header, *body)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(position: int, cell: str) -> str:
        gap = " " * (widths[position] - cell_len(cell))
        return cell + gap if position < table.text_columns else gap + cell

    return ["  ".join(padded(*pair) for pair in enumerate(row)).rstrip() for row in rows]
