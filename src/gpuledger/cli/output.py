"""Results to standard output or a file; errors, and warnings that they lack, to standard error."""

import io
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuledger.errors import NO_ROOM, InputError
from gpuledger.render import csv
from gpuledger.render.caveats import Caveats
from gpuledger.render.document import Document
from gpuledger.render.text import printable

_FILE_WIDTH = 100


def show_document(document: Document, format: str, output: Path | None = None) -> None:
    """Write a document as `table`, `html`, `json` or `csv`. Each loads only what it needs."""
    has_warned = False
    try:
        if format == "table" and output is None:
            has_warned = _draw(document)
        elif output is None:
            sys.stdout.buffer.write(_as_text(document, format).encode())
            sys.stdout.flush()
        else:
            save(output, _as_text(document, format).encode(), "--output")
    finally:  # last, so that they stay on the screen
        missing = document.missing if format == "csv" else None  # rows have no place for it
        warn([*(document.warnings or ()), *(missing or ())], footnotes=not has_warned)


def _as_text(document: Document, format: str) -> str:
    if format == "json":
        return json.dumps(document.as_json(), indent=2, allow_nan=False) + "\n"
    if format == "html":
        from gpuledger.render import html

        return html.page(document)
    text = io.StringIO()
    if format == "csv":
        csv.write(document.rows(), text, document.columns)
    else:
        _draw(document, text)
    return text.getvalue()


def _draw(document: Document, file: io.StringIO | None = None) -> bool:
    from rich.console import Console

    from gpuledger.render import terminal

    return terminal.draw(document, Console(file=file, width=_FILE_WIDTH if file else None))


def save(path: Path, content: bytes, option: str) -> None:
    """Writes the file that an option names. One that is cut short is emptied: it might be read."""
    opened = False
    try:
        with path.open("wb") as file:
            opened = True
            file.write(content)
    except OSError as error:
        if opened:
            with suppress(OSError):  # a device has no length
                os.truncate(path, 0)
        cause = f"the result cannot be written: {error.strerror}"
        cure = "Make room, or choose" if error.errno in NO_ROOM else "Choose"
        raise InputError(cause, f"{cure} another {option}.", file=path) from error
    tell(f"Wrote {path}")


def warn(warnings: Sequence[str], *, footnotes: bool = True) -> None:
    """Write warnings to standard error; without `footnotes`, only those that name no figure."""
    caveats = Caveats(warnings)
    said = [
        ("warning: ", text, "yellow") for text in (caveats.grave if footnotes else caveats.loose)
    ]
    said += [("notes: ", caveats.notes, "dim")] if caveats.notes else []
    if not (said and sys.stderr.isatty()):
        for lead, text, _ in said:  # a log is searched line by line
            tell(lead + text)
        return
    from rich.console import Console

    from gpuledger.render.screen import Screen

    screen = Screen(Console(stderr=True))
    for lead, text, style in said:
        screen.say(text, "dim" * (style == "dim"), lead=screen.text(lead, style))


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr)


def complain(error: InputError) -> None:
    # Never wrapped: a cure is often a command to copy.
    for line in f"error: {error}".split("\n"):
        tell(line)
