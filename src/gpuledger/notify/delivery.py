"""Where an owner's messages go, and sending them: by mail, or to a channel through Apprise."""

import logging
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

from gpuledger.config import Config
from gpuledger.config.globs import closest
from gpuledger.config.notify import PLACEHOLDER, MailServer, Notify, is_mailbox
from gpuledger.errors import InputError
from gpuledger.notify import markup
from gpuledger.render import mail
from gpuledger.render.document import Document
from gpuledger.render.text import printable
from gpuledger.retrying import TransientError, retried

_CURE = "Check `notify` in gpuledger.yaml."
_MAIL = "E-Mail"
ANNOTATION = "gpuledger/notify"
_MOST_ANNOTATED = 5


@dataclass(frozen=True)
class Message:
    """`title` and `body` are plain text. Pass each name in the body through `printable`."""

    title: str
    body: str
    html: str | None = None  # what mail shows in place of the body

    @classmethod
    def of(cls, document: Document, *, html: bool = False) -> Self:
        """A document as text, and with `html` also as a page for mail."""
        return cls(
            printable(document.title),
            mail.as_text(document),
            mail.as_html(document) if html else None,
        )


# Apprise's log quotes URLs and replies, and so secrets. Only these words of ours leave here.
_CAUSES = (
    (r"error=([45]\d\d)\b", "the server answered HTTP {}"),
    (r"\(([45]\d\d), b['\"]", "the mail server answered {}"),
    (r"timed out", "the server did not answer in time"),
    (r"Connection refused", "the connection was refused"),
    (r"CERTIFICATE_VERIFY_FAILED", "the server's certificate is not trusted"),
    (r"STARTTLS extension not supported", "the mail server offers no STARTTLS"),
    (r"Name or service not known|name resolution", "the server's name is unknown"),
)


@dataclass(frozen=True)
class Delivery:
    arrived: list[str]  # taken by the mail server or the service; a later bounce is not seen
    failed: dict[str, str]  # address -> why

    @property
    def delivered(self) -> bool:
        """At one address at least."""
        return bool(self.arrived)

    @property
    def error(self) -> str | None:
        if not self.arrived and not self.failed:
            return "there is no address"
        return "; ".join(printable(f"{to}: {why}") for to, why in self.failed.items()) or None


def send(
    config: Config, addresses: Sequence[str], message: Message, *, retry: bool = True
) -> Delivery:
    """Never raises for a failed delivery. Each address gets a message of its own."""
    waiting = list(dict.fromkeys(addresses))
    delivery = Delivery([], {})

    def try_each() -> None:
        for address in list(waiting):
            try:
                if why := _try_once(config.notify, address, message):
                    delivery.failed[address] = why
                    continue
                delivery.arrived.append(address)
                delivery.failed.pop(address, None)
            except InputError as error:
                delivery.failed[address] = error.cause
            waiting.remove(address)
        if waiting and retry:
            raise TransientError

    with suppress(TransientError):
        retried(try_each)
    return delivery


def _try_once(notify: Notify, address: str, message: Message) -> str | None:
    """Why it did not arrive, or None if it did. Raises InputError if no other try can help."""
    if address not in notify.channels:
        return _try_mail(notify, address, message)
    with _PRIVATE_LOG.listening() as records:
        service = _service(notify, address, "html" if message.html else "text")
        try:
            # With no `body_format`, Apprise converts nothing.
            if all(service.notify(**post) for post in _posts(service, message)):
                return None
        except Exception as error:  # a plug-in may raise anything, and quote its URL
            return f"the delivery failed ({type(error).__name__})"
    return _cause_in("\n".join(record.getMessage() for record in records))


def _try_mail(notify: Notify, address: str, message: Message) -> str | None:
    from gpuledger.notify import smtp

    server = _mail_server(notify, address)
    whole = smtp.compose(server.sender, address, *_printable(message), message.html)
    try:
        smtp.hand_over(server, address, whole, notify.timeout_s)
    except (OSError, UnicodeError) as error:  # smtplib takes a password only in ASCII
        return _cause_in(str(error))
    return None


def _cause_in(log: str) -> str:
    for pattern, cause in _CAUSES:
        if match := re.search(pattern, log):
            return cause.format(*match.groups())
    return "the server did not take the message"


def fault_of(notify: Notify, address: str) -> str | None:
    """What can be told about an address without sending to it."""
    try:
        if address in notify.channels:
            with _PRIVATE_LOG.listening():
                _service(notify, address, "text")
        elif password := _mail_server(notify, address).password:
            password.read()
    except InputError as error:
        return error.cause
    return None


def _printable(message: Message) -> tuple[str, str]:
    return printable(message.title), "\n".join(map(printable, message.body.split("\n")))


def _posts(service: Any, message: Message) -> list[dict[str, str]]:
    """The arguments of each call to the service, in which all of the message is text."""
    title, body = _printable(message)
    if service.service_name == _MAIL:
        title, body = markup.in_subject(title), message.html or body
        return [{"title": title, "body": body, "overflow": "upstream"}]
    title, body = markup.defused(title), markup.defused(body)
    if chat := _chat_of(service):
        posts = chat.posts(title, body, service.body_maxlen)
        return [{"title": title, "body": body, "overflow": "upstream"} for title, body in posts]
    # From Apprise 2 on, a service may take several formats.
    form = service.resolve_format() if hasattr(service, "resolve_format") else service.notify_format
    if form in ("html", "markdown"):
        escaped = markup.in_html if form == "html" else markup.in_markdown
        # A service without titles gets it at the top of the body.
        title, body = title if service.title_maxlen > 0 else escaped(title), escaped(body)
    return [{"title": title, "body": body, "overflow": "split"}]


def _chat_of(service: Any) -> markup.Chat | None:
    names = (kind.__name__ for kind in type(service).__mro__)
    return next((markup.CHATS[name] for name in names if name in markup.CHATS), None)


def _service(notify: Notify, channel: str, mail_format: str) -> Any:
    from apprise import Apprise, AppriseAsset

    # No logo, which a reader's client would fetch from outside.
    asset = AppriseAsset(
        app_id="gpuledger", app_desc="gpuledger", app_url="", image_url_mask="", image_url_logo=""
    )
    try:
        secret = notify.channels[channel]
        service = Apprise.instantiate(url := secret.read().strip(), asset=asset)
        chat = _chat_of(service)
        is_mail = service is not None and service.service_name == _MAIL
        if form := mail_format if is_mail else chat and chat.format:
            url += f"{'&' if '?' in url else '?'}format={form}"  # the last one counts
            service = Apprise.instantiate(url, asset=asset)
        if service is None:
            raise InputError(f"{secret.place} does not hold an Apprise URL", _CURE)
    except (TypeError, ValueError):
        raise InputError("Apprise does not accept its settings", _CURE) from None
    service.socket_connect_timeout = service.socket_read_timeout = notify.timeout_s
    return service


def _mail_server(notify: Notify, address: str) -> MailServer:
    if notify.mail is None or not is_mailbox(address):
        raise InputError("it is no channel, and no address that `notify.mail` can reach", _CURE)
    return notify.mail


class _PrivateLog(logging.Handler):
    """Takes over the libraries' logs while any thread sends, and gives each its own records."""

    def __init__(self) -> None:
        super().__init__()
        self._by_thread: dict[int, list[logging.LogRecord]] = {}
        self._before: list[tuple[logging.Logger, list[logging.Handler], bool, int]] = []
        self._switching = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        self._by_thread.get(threading.get_ident(), []).append(record)

    @contextmanager
    def listening(self) -> Iterator[list[logging.LogRecord]]:
        with self._switching:
            if not self._by_thread:
                logs = [logging.getLogger(name) for name in ("apprise", "urllib3")]
                self._before = [(log, log.handlers, log.propagate, log.level) for log in logs]
                for log in logs:
                    log.handlers, log.propagate = [self], False
                    log.setLevel(logging.DEBUG)
            records = self._by_thread[threading.get_ident()] = []
        try:
            yield records
        finally:
            with self._switching:
                del self._by_thread[threading.get_ident()]
                for log, handlers, propagate, level in [] if self._by_thread else self._before:
                    log.setLevel(level)
                    log.handlers, log.propagate = handlers, propagate


_PRIVATE_LOG = _PrivateLog()


@dataclass(frozen=True)
class Owner:
    """Whose job it is, as far as that is known."""

    user: str | None = None
    team: str | None = None
    cluster: str | None = None
    labels: Mapping[str, str] | Sequence[str] | None = None  # or a record's key=value texts


def addresses_of(config: Config, owner: Owner) -> list[str]:
    """The first that gives any: annotation, user's entry, user template, then the team's two.

    An entry that is an empty list stops the search. No address holds a secret.
    """
    notify = config.notify
    if annotated := _annotated(notify, owner):
        return annotated
    for name, table, template in (
        (owner.user, notify.users, notify.user_template),
        (owner.team, notify.teams, notify.team_template),
    ):
        if (entry := closest(table, name)) is not None:
            return list(dict.fromkeys(table[entry]))
        if name and template and (address := _filled(template, owner)):
            return [address]
    return []


def _filled(template: str, owner: Owner) -> str | None:
    values = {key: getattr(owner, key) for key in PLACEHOLDER.findall(template)}
    if not all(values.values()):
        return None
    # A single sign-on names users by their address.
    if template.startswith("{user}@"):
        values["user"] = values["user"].removesuffix(template.removeprefix("{user}"))
    address = PLACEHOLDER.sub(lambda match: values[match[1]], template)
    return address if is_mailbox(address) else None


def _annotated(notify: Notify, owner: Owner) -> list[str]:
    """Anyone can write an annotation, so it names only mailboxes, and only in known domains."""
    labels = owner.labels or {}
    if not isinstance(labels, Mapping):
        labels = dict(label.partition("=")[::2] for label in labels)
    known = [*notify.annotation_domains, notify.user_template, notify.team_template]
    domains = {_domain(text) for text in known if text}
    named = dict.fromkeys(part.strip() for part in labels.get(ANNOTATION, "").split(","))
    allowed = [text for text in named if is_mailbox(text) and _domain(text) in domains]
    return allowed[:_MOST_ANNOTATED]


def _domain(address: str) -> str:
    return address.rpartition("@")[2].lower()
