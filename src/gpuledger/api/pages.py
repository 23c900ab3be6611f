"""The page of a result, and how Jupyter finds it.

Arrow makes no instance of a subclass of Table, and a Table takes no attribute. So a result is a
plain table, and its page is kept here for as long as that very object lives. A table that is made
from a result is another object, and so never shows a page that does not match its rows.
"""

import json
import sys
import weakref
from collections.abc import Callable
from functools import cached_property
from html import escape
from typing import Any

import pyarrow as pa

from gpuledger.api import values
from gpuledger.config.settings import PathLike
from gpuledger.errors import InputError
from gpuledger.render import forms, saving
from gpuledger.render.document import Document

_MOST_HEIGHT_PX = 720  # in a notebook; a longer page scrolls
# The frame runs no script of its own. It shares the notebook's origin so that it can be measured.
_FRAME = (
    '<iframe title="{title}" sandbox="allow-same-origin" srcdoc="{page}" '
    'style="box-sizing: border-box; width: 100%; height: {most}px; resize: vertical; '
    'border: 1px solid #8884; border-radius: 6px" '
    'onload="const px = this.contentDocument.body.scrollHeight; '
    "if (px) this.style.height = Math.min(px + 4, {most}) + 'px'\"></iframe>"
)

_pages: dict[int, "Page"] = {}  # by the id of their tables


class Page:
    """The whole answer behind a table. `gpuledger.page` returns it.

    Jupyter displays it as its web page, and `print` shows it as the terminal does.
    """

    def __init__(self, make: Callable[[], Document]) -> None:
        self._make = make

    @cached_property
    def _document(self) -> Document:
        return self._make()

    @property
    def html(self) -> str:
        """One self-contained web page, as `--format html` writes it."""
        return forms.as_text(self._document, "html")

    @property
    def json(self) -> dict[str, Any]:
        """What `--format json` prints, as dictionaries and lists."""
        data: dict[str, Any] = json.loads(forms.as_text(self._document, "json"))
        return data

    @property
    def warnings(self) -> list[str]:
        """Every warning about the result, each as a whole sentence."""
        return [str(text) for text in self._document.warnings or ()]

    def save(self, path: PathLike) -> None:
        """Write the web page to a file, replacing any that is there."""
        saving.save(values.path(path, "path"), self.html.encode(), "path")

    def __str__(self) -> str:
        return forms.as_text(self._document, "table")

    def __repr__(self) -> str:
        return f"<gpuledger.Page: {self._document.title}>"

    def _repr_html_(self) -> str:
        title, content = escape(self._document.title), escape(self.html)
        return _FRAME.format(title=title, page=content, most=_MOST_HEIGHT_PX)


def page(result: pa.Table) -> Page:
    """The page of a result, with its JSON and its warnings.

    `result` must be the very table that a function of gpuledger returned. A table that you have
    filtered, copied or read back from a file has no page, and raises `InputError`.
    """
    if (found := _pages.get(id(result))) is None:
        cause = "this is not a table that gpuledger returned, so it has no page"
        cure = "Give the result itself. For a page of some rows, ask again with `where`."
        raise InputError(cause, cure)
    return found


def attach(table: pa.Table, make: Callable[[], Document]) -> None:
    """Give a table its page. `make` must not refer to the table, or neither is ever freed."""
    _pages[id(table)] = Page(make)
    weakref.finalize(table, _pages.pop, id(table))
    _tell_ipython()


class _Formatter:
    """Shows results as their pages, and leaves other tables to whoever showed them before."""

    def __init__(self, earlier: Callable[[pa.Table], str | None] | None) -> None:
        self._earlier = earlier

    def __call__(self, table: pa.Table) -> str | None:
        if found := _pages.get(id(table)):
            return found._repr_html_()
        return self._earlier(table) if self._earlier else None


def _tell_ipython() -> None:
    if not ((ipython := sys.modules.get("IPython")) and (shell := ipython.get_ipython())):
        return
    of_html = shell.display_formatter.formatters["text/html"]
    if not isinstance(earlier := of_html.for_type(pa.Table), _Formatter):
        of_html.for_type(pa.Table, _Formatter(earlier))
