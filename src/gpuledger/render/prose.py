"""Sentences that were written for the terminal, fitted to a page."""

import re

from markupsafe import Markup, escape

from gpuledger.render.text import printable


def prose(text: str) -> Markup:
    text = re.sub(r"matches --where; .* shows a key's values\.", "matches the filters.", text)
    return Markup(re.sub("`([^`]+)`", _code, str(escape(printable(text)))))


def _code(match: re.Match[str]) -> str:
    """A word with a hyphen is a box, so that no line breaks inside an option that fits."""
    return "<code>{}</code>".format(re.sub(r"\S*-\S*", r"<span>\g<0></span>", match[1]))


def kind_name(kind: str) -> str:
    return kind.replace("_", " ").replace("mfu", "MFU")
