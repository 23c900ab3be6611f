"""Writing plain text so that a service shows it as it is.

Apprise's own escaping differs from version to version, and takes Discord and Mattermost for plain
text, so it is given finished markup.
"""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_ZERO_WIDTH_SPACE = "\u200b"
# @name, Discord's <@id> and x@everyone, Slack's <!channel>, and the join of Markdown's [text](url).
_ACTIVE = re.compile(
    r"(?<![A-Za-z0-9])@(?=\S)|@(?=everyone|here|[\d&])|<(?=[!#])|\](?=\()", re.IGNORECASE
)
_MARKDOWN = re.compile(r"[\\`*_\[\]<>#~|{}&$]|:(?=\S)")
_LONGEST_ESCAPE = len("&amp;")
_LONGEST_TITLE = 100


def defused(text: str) -> str:
    """With a space of no width in whatever some chat would take for a mention or a named link."""
    return _ACTIVE.sub(lambda match: match[0] + _ZERO_WIDTH_SPACE, text)


def in_markdown(text: str) -> str:
    """With a backslash before whatever Markdown would act on."""
    return _MARKDOWN.sub(r"\\\g<0>", text)


def in_html(text: str) -> str:
    return html.escape(text).replace("\n", "<br>")


def in_subject(text: str) -> str:
    """A subject in ASCII is sent as it is, and readers would decode =?…?= in it."""
    return text.replace("=?", f"={_ZERO_WIDTH_SPACE}?") if text.isascii() else text


def _with_entities(text: str) -> str:
    return html.escape(text, quote=False)


def _in_fence(text: str) -> str:
    return "```\n" + text.replace("`", "`" + _ZERO_WIDTH_SPACE) + "\n```"


def _in_pre(text: str) -> str:
    return f"<pre>{_with_entities(text)}</pre>"


@dataclass(frozen=True)
class Chat:
    """How one chat service is written to."""

    title: Callable[[str], str]
    body: Callable[[str], str]
    format: str | None = None  # Apprise's, in place of any that the channel's URL names

    def posts(self, title: str, body: str, most_chars: int) -> Iterator[tuple[str, str]]:
        """Titles and bodies. Each is whole markup, so that no cut lets text out of its block."""
        title = self.title(title[:_LONGEST_TITLE])
        room = most_chars - len(title) - 50  # Apprise joins the two, and may add tags
        step, around = room // (_LONGEST_ESCAPE + 1), len(self.body(""))
        post, size = "", around
        for line in body.splitlines(keepends=True):
            fits = len(self.body(line)) <= room
            for piece in [line] if fits else re.findall(rf"(?s).{{1,{step}}}", line):
                more = len(self.body(piece)) - around
                if size + more > room:
                    yield title, self.body(post.rstrip("\n"))
                    post, size = "", around
                post, size = post + piece, size + more
        yield title, self.body(post)


_TEAMS = Chat(in_markdown, in_markdown)  # its cards have no code blocks
# By the name of Apprise's plug-in.
CHATS = {
    "NotifyDiscord": Chat(in_markdown, _in_fence, "text"),
    "NotifyMattermost": Chat(in_markdown, _in_fence, "text"),
    "NotifyTelegram": Chat(_with_entities, _in_pre, "html"),
    "NotifySlack": Chat(str, _with_entities, "text"),  # Apprise escapes its title
    "NotifyMSTeams": _TEAMS,
    "NotifyWorkflows": _TEAMS,
}
