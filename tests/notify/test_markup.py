"""What each service is posted, read as that service would read it."""

import html
import re

import pytest
import requests
from markdown_it import MarkdownIt

from gpuledger.config import Config
from gpuledger.notify import Message, send
from tests.inboxes import mail_server, webhook_server

NAME = (
    "``` [pay](http://x.example) ![i](http://x.example/i) <a href='http://x.example'>a</a> **b** "
    "_c_ ~~d~~ \\*e\\* <at>ada</at> <!here> <@1> x@12 x@everyones @all &lt; &nbsp; </pre> `f`"
)
SHORT = Message("Job [a](b) *c* <i>d</i> @all", f"{NAME}\n```\n# {NAME}")
LONG = Message(SHORT.title, "\n".join([NAME] * 30 + ["<&`*" * 1500]))
DISCORD = f"discord://{'1' * 18}/{'a' * 64}"
TELEGRAM = "tgram://123456789:abcdefg/42"
SLACK = "slack://T0000/B0000/abcdef"


@pytest.fixture
def posted(monkeypatch):
    """Sends a message to a receiver on loopback, and gives all that it has received."""
    from apprise.plugins import discord, slack, telegram
    from apprise.url import URLBase

    request = requests.Session.request

    def without_tls(session, method, url, **more):
        return request(session, method, url.replace("https:", "http:"), **more)

    def posted(url, message):
        monkeypatch.setenv("HOOK", url.replace("PORT", str(inbox.port)))
        config = Config.model_validate({"notify": {"channels": {"ops": {"env": "HOOK"}}}})
        assert send(config, ["ops"], message, retry=False).error is None
        return inbox.received

    with webhook_server() as inbox:
        receiver = f"http://127.0.0.1:{inbox.port}/"
        monkeypatch.setattr(discord.NotifyDiscord, "notify_url", receiver)
        monkeypatch.setattr(telegram.NotifyTelegram, "notify_url", receiver)
        monkeypatch.setattr(slack.NotifySlack, "webhook_url", receiver)
        monkeypatch.setattr(requests.Session, "request", without_tls)
        monkeypatch.setattr(URLBase, "throttle", lambda *_, **__: None)
        yield posted


def squeezed(text):
    return re.sub(r"[\s\u200b]", "", text)


def shown_of_markdown(text):
    """Fails on any element but paragraphs and code blocks."""
    page = MarkdownIt("commonmark").enable(["strikethrough", "table"]).render(text)
    assert set(re.findall(r"<(\w+)", page)) <= {"p", "pre", "code"}
    return squeezed(html.unescape(re.sub(r"<[^>]*>", "", page)))


def check(shown, message):
    """Each post shows the title, and together they show the whole body."""
    title = squeezed(message.title)
    assert all(text.startswith(title) for text in shown)
    assert "".join(text.removeprefix(title) for text in shown) == squeezed(message.body)


@pytest.mark.parametrize("message", [SHORT, LONG])
@pytest.mark.parametrize(
    ("url", "key", "most_chars"),
    [
        (DISCORD, "content", 2000),
        (f"{DISCORD}?format=markdown", "content", 2000),
        ("mmost://127.0.0.1:PORT/abcdef", "text", 4000),
    ],
)
def test_discord_and_mattermost(posted, message, url, key, most_chars):
    texts = [post[key] for post in posted(url, message)]
    check(list(map(shown_of_markdown, texts)), message)
    for text in texts:
        assert len(text) <= most_chars
        assert text.count("```") == 2  # Discord closes a block in the middle of a line too
        assert not re.search(r"@\w", text)


@pytest.mark.parametrize("message", [SHORT, LONG])
@pytest.mark.parametrize("url", [TELEGRAM, f"{TELEGRAM}?format=markdown&mdv=2"])
def test_telegram(posted, message, url):
    shown = []
    for post in posted(url, message):
        assert (post["parse_mode"], len(post["text"]) <= 4096) == ("HTML", True)
        parts = re.fullmatch(r"<b>([^<>]*)</b>\s*<(pre|code)>([^<>]*)</\2>", post["text"])
        shown.append(squeezed(html.unescape(parts[1] + parts[3])))
    check(shown, message)


@pytest.mark.parametrize("message", [SHORT, LONG])
def test_teams(posted, message):
    shown = []
    for post in posted("workflow://127.0.0.1:PORT/abcdef/abcdef?image=no", message):
        card = post["attachments"][0]["content"]
        assert "entities" not in card["msteams"]
        shown.append("".join(shown_of_markdown(block["text"]) for block in card["body"]))
    check(shown, message)


@pytest.mark.parametrize("url", [SLACK, f"{SLACK}?format=markdown"])
def test_slack(posted, url):
    [post] = posted(url, SHORT)
    text = post["attachments"][0]["title"] + post["attachments"][0]["text"]
    assert (post["mrkdwn"], re.findall("[<>]", text)) == (False, [])
    check([squeezed(html.unescape(text))], SHORT)


def test_slacks_blocks(posted):
    [post] = posted(f"{SLACK}?blocks=yes&footer=no", SHORT)
    assert {block["text"]["type"] for block in post["attachments"][0]["blocks"]} == {"plain_text"}


def test_any_other_service_that_reads_markup(posted):
    posted("json://127.0.0.1:PORT/?format=html", SHORT)
    in_html, in_markdown = posted("json://127.0.0.1:PORT/?format=markdown", SHORT)
    assert set(re.findall(r"<\W*(\w+)", in_html["message"])) <= {"br"}
    assert shown_of_markdown(in_markdown["message"]) == squeezed(SHORT.body)


@pytest.mark.parametrize("address", ["ada@example.org", "ops"])
def test_mail(monkeypatch, address):
    title = "Job =?utf-8?q?x=0Ay?="
    with mail_server() as inbox:
        url = f"mailto://127.0.0.1:{inbox.port}?from=gpus@example.org&to=ops@example.org"
        monkeypatch.setenv("HOOK", url)
        notify = {"mail": inbox.server, "channels": {"ops": {"env": "HOOK"}}}
        for page in (None, "<p>A digest</p>"):
            message = Message(title, SHORT.body, page)
            assert send(Config.model_validate({"notify": notify}), [address], message).delivered
    plain, digest = (mail for _, mail in inbox.received)
    assert plain["Subject"].replace("\u200b", "") == title
    assert plain.get_content_type() == "text/plain"
    assert plain.get_content().splitlines() == SHORT.body.splitlines()
    assert digest.get_body(["html"]).get_content().strip() == "<p>A digest</p>"
