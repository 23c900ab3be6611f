"""A message."""

from dataclasses import dataclass

from gpuledger.render.text import printable


@dataclass(frozen=True)
class Message:
    """`title` and `body` are plain text. Pass each name in the body through `printable`."""

    title: str
    body: str
    html: str | None = None  # what mail shows in place of the body


def plain_lines(body: str) -> str:
    return "\n".join(printable(line) for line in body.split("\n"))
