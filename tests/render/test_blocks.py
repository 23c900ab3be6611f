"""Each renderer shows all the text of each block, and shows it as text."""

import io
import re
from html import unescape

import pytest
from rich.console import Console

from gpuledger.records.caveats import of_figure, routine
from gpuledger.render import html, mail, terminal
from gpuledger.render.document import (
    Document,
    Facts,
    Figure,
    Figures,
    Headline,
    Issue,
    Issues,
    Item,
    Items,
    Listing,
    Row,
    Section,
    Sheet,
    Span,
    Table,
    Text,
    Warnings,
)


def on_terminal(document, width=80):
    stream = io.StringIO()
    terminal.draw(document, Console(file=stream, width=width, color_system=None))
    return stream.getvalue()


def of(*blocks, **rest):
    return Document("Title", lambda page: blocks, **rest)


@pytest.mark.parametrize("render", [on_terminal, html.page, mail.as_text, mail.as_html])
def test_no_text_is_lost_or_taken_for_markup(render):
    texts = []

    def text(*_):
        texts.append(f"<x{len(texts)}>[red]\x1b")
        return texts[-1]

    document = of(
        Headline(text(), [text()]),
        Text([text(), Span(text(), link="./a")], label=Span(text(), "good")),
        Listing(text()),
        Facts({text(): text()}),
        Items([Item(text(), text(), text())]),
        Issues([Issue("kind", *map(text, range(6)))]),
        Warnings([of_figure("idle", text())]),
        Figures([Figure(*map(text, range(5)))]),
        Section("Part", [text(), Table([text(), text()], [Row([text(), text()])], [text()])]),
        Sheet([text()]),
        missing=[text()],
    )
    shown = render(document)
    if render in (html.page, mail.as_html):
        assert "<x" not in shown
        shown = unescape(shown)
    assert [one for one in texts if one.replace("\x1b", "\\x1b") not in shown] == []


def test_a_block_for_pages_is_on_no_terminal():
    document = of("Everywhere.", Section("More", ["On pages."], page_only=True))
    assert on_terminal(document) == "Everywhere.\n"
    assert "On pages." in html.page(document)


def test_a_page_shows_warnings_under_its_headline_unless_they_are_placed():
    warnings = ["Mind this.", routine("A zone was assumed", "In full.")]
    page = html.page(of(Headline("Top"), Section("Rest", ["Text."]), warnings=warnings))
    assert re.search("(?s)<h1>Top.*Mind this.*<h2>Rest.*Notes: A zone was assumed", page)

    handed_on = html.page(of(Sheet([Warnings(["Its own."])]), warnings=warnings))
    assert "Its own." in handed_on
    assert "Mind this" not in handed_on and "A zone" not in handed_on


def test_a_wide_table_is_split_evenly_and_keeps_its_first_column():
    cells = ["name", *(f"{number}" * 10 for number in range(4))]
    table = Table(["", "a", "b", "c", "d"], [Row(cells)], ["Once."], if_wide="split")
    lines = [line.split() for line in on_terminal(of(table), 45).splitlines() if line]
    assert lines == [["a", "b"], cells[:3], ["c", "d"], ["name", *cells[3:]], ["Once."]]
