"""Results to standard output or a file; errors, and warnings that they lack, to standard error."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuledger import progress
from gpuledger.errors import InputError
from gpuledger.render import saving
from gpuledger.render.text import printable

if TYPE_CHECKING:
    from gpuledger.render.document import Document


@progress.paused()
def show_document(document: "Document", format: str, output: Path | None = None) -> None:
    """Write a document as `table`, `html`, `json` or `csv`."""
    from gpuledger.render import forms

    has_warned = False
    try:
        if format == "table" and output is None:
            from rich.console import Console

            has_warned = forms.draw(document, Console())
        elif output is None:
            sys.stdout.buffer.write(forms.as_text(document, format).encode())
            sys.stdout.flush()
        else:
            save(output, forms.as_text(document, format).encode(), "--output")
    finally:  # last, so that they stay on the screen
        show_warnings(*forms.asides(document, format, has_warned=has_warned))


def save(path: Path, content: bytes, option: str) -> None:
    saving.save(path, content, option)
    tell(f"Wrote {path}")


def warn(warnings: Sequence[str]) -> None:
    """Write warnings to standard error."""
    from gpuledger.render.caveats import Caveats

    caveats = Caveats(warnings)
    show_warnings(caveats.grave, caveats.notes)


@progress.paused()
def show_warnings(warnings: Sequence[str], notes: str) -> None:
    said = [("warning: ", text, "yellow") for text in warnings]
    said += [("notes: ", notes, "dim")] if notes else []
    if not (said and sys.stderr.isatty()):
        for lead, text, _ in said:  # a log is searched line by line
            tell(lead + text)
        return
    from rich.console import Console

    from gpuledger.render.screen import Screen

    screen = Screen(Console(stderr=True))
    for lead, text, style in said:
        screen.say(text, "dim" * (style == "dim"), lead=screen.text(lead, style))


@progress.paused()
def tell(text: str) -> None:
    print(printable(text), file=sys.stderr)


@progress.paused()
def say(text: str) -> None:
    """Write to standard output at once, while work may go on."""
    print(text, flush=True)


def complain(error: InputError) -> None:
    # Never wrapped: a cure is often a command to copy.
    for line in f"error: {error}".split("\n"):
        tell(line)
