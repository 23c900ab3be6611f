"""Who is told what, and how."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from gpuledger.config.collect import Secret
from gpuledger.config.section import MINUTES, SECONDS, Section, problem, suggest

_HOST = r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?"
# Narrower than RFC 5322: % and ! route mail onwards, and | and / name programs and files.
_MAILBOX = re.compile(rf"\w[\w+'-]*(\.[\w+'-]+)*@{_HOST}", re.ASCII)
PLACEHOLDER = re.compile(r"\{(user|team|cluster)\}")

Names = Annotated[
    list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]
Minutes = Annotated[float, Field(ge=5, le=1440), MINUTES]


def is_mailbox(text: str) -> bool:
    return len(text) <= 254 and _MAILBOX.fullmatch(text) is not None


class MailServer(Section):
    host: str
    port: Annotated[int, Field(ge=1, le=65_535)] | None = None  # default: 587, 465 or 25, by `tls`
    tls: Literal["starttls", "implicit", "none"] = "starttls"
    sender: str = Field(alias="from")
    user: str | None = None
    password: Secret | None = None

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not re.fullmatch(_HOST, self.host):
            raise problem("this is not a host name", "Give the name alone, and `port`.", "host")
        if not is_mailbox(self.sender):
            raise problem("this is not an e-mail address", "Write it as name@example.org.", "from")
        if (self.user is None) != (self.password is None):
            raise problem("`user` and `password` go together", "Give both, or neither.")
        if self.password and self.tls == "none":
            raise problem("the password would travel unencrypted", "Remove `tls: none`.", "tls")
        return self


class Notify(Section):
    """An address is an e-mail address, or the name of a channel."""

    mail: MailServer | None = None
    channels: dict[str, Secret] = Field(default={})  # name -> where its Apprise URL is kept
    operator: Names = Field(default=[])
    users: dict[str, Names] = Field(default={})
    teams: dict[str, Names] = Field(default={})
    user_template: str | None = None
    team_template: str | None = None
    annotation_domains: Names = Field(default=[])  # besides those of the templates
    timeout_s: Annotated[float, Field(gt=0, le=120), SECONDS] = 10

    @field_validator("channels")
    @classmethod
    def _channel_names(cls, channels: dict[str, Secret]) -> dict[str, Secret]:
        if not all(re.fullmatch(r"[\w.-]+", name) for name in channels):
            raise problem("a channel's name is not one word", "Use letters, digits and -.")
        return channels

    @field_validator("user_template", "team_template")
    @classmethod
    def _template(cls, template: str | None) -> str | None:
        if template is None:
            return None
        if not is_mailbox(PLACEHOLDER.sub("x", template)) or "{" in template.partition("@")[2]:
            cure = 'Write it as "{user}@example.org": {user}, {team} and {cluster} go before the @.'
            raise problem("this is not a template for an e-mail address", cure)
        return template

    @model_validator(mode="after")
    def _every_address_has_a_way(self) -> Self:
        by_mail = self.user_template or self.team_template or self.annotation_domains
        for keys, address in self._addresses():
            if is_mailbox(address):
                by_mail = address
            elif address not in self.channels:  # not quoted: it may be a URL with its secret
                cure = "Put a URL under `channels`, as NAME: {env: VARIABLE}, and write NAME here."
                if self.channels and ":" not in address:
                    cure = suggest(address, self.channels)
                raise problem("this is neither an e-mail address nor a channel", cure, *keys)
        if by_mail and self.mail is None:
            cure = "Add mail: {host: smtp.example.org, from: gpuledger@example.org}."
            raise problem("there are e-mail addresses but no mail server", cure)
        return self

    def _addresses(self) -> Iterator[tuple[tuple[str, ...], str]]:
        yield from ((("operator",), address) for address in self.operator)
        for key, table in (("users", self.users), ("teams", self.teams)):
            for name, addresses in table.items():
                yield from (((key, name), address) for address in addresses)


class Target(Section):
    """Met only when every part that is given is met."""

    utilization_percent: Annotated[float, Field(gt=1, le=100)] | None = None
    p95_wait_minutes: Annotated[float, Field(ge=0), MINUTES] | None = None
    cost_per_effective_gpu_hour: Annotated[float, Field(gt=0)] | None = None


class Digest(Section):
    target: Target = Field(default_factory=Target)


class JobAlert(Section):
    minutes: Minutes = 60


class MfuAlert(Section):
    drop_percent: Annotated[float, Field(ge=5, lt=100)] = 25  # of the job's own earlier MFU


class BudgetAlert(Section):
    percent: list[Annotated[float, Field(gt=1, le=1000)]] = Field(default=[80, 100], min_length=1)


class CollectorAlert(Section):
    minutes: Minutes = 30


class Alerts(Section):
    """Each is off unless it is named."""

    idle_job: JobAlert | None = None
    hung_job: JobAlert | None = None
    mfu_drop: MfuAlert | None = None
    budget: BudgetAlert | None = None
    stale_collector: CollectorAlert | None = None

    @model_validator(mode="before")
    @classmethod
    def _named_is_on(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {given: {}}
        if isinstance(given, list):
            return {str(name): {} for name in given}
        if not isinstance(given, dict):
            return given
        switches: dict[str, Any] = {"none": {}, "true": {}, "false": None}
        return {key: switches.get(str(value).lower(), value) for key, value in given.items()}


class NotifyKeys(Section):
    """Keys at the top of the file."""

    notify: Notify = Field(default_factory=Notify)
    digest: Digest = Field(default_factory=Digest)
    alerts: Alerts = Field(default_factory=Alerts)
