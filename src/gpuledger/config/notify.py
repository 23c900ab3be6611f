"""Who is told what, and how."""

import re
from collections.abc import Iterator
from dataclasses import field
from typing import Annotated, Any, Literal

from gpuledger.config.secrets import Secret
from gpuledger.config.section import (
    MINUTES,
    SECONDS,
    Convert,
    Limits,
    Names,
    Section,
    problem,
    suggest,
)

_HOST = r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?"
# Narrower than RFC 5322: % and ! route mail onwards, and | and / name programs and files.
_MAILBOX = re.compile(rf"\w[\w+'-]*(\.[\w+'-]+)*@{_HOST}", re.ASCII)
PLACEHOLDER = re.compile(r"\{(user|team|cluster)\}")

Minutes = Annotated[float, Limits(ge=5, le=1440), MINUTES]


def is_mailbox(text: str) -> bool:
    """Whether it is an e-mail address that is safe to hand to a mail server."""
    return len(text) <= 254 and _MAILBOX.fullmatch(text) is not None


def _template(text: str) -> str:
    if not is_mailbox(PLACEHOLDER.sub("x", text)) or "{" in text.partition("@")[2]:
        cure = 'Write it as "{user}@example.org": {user}, {team} and {cluster} go before the @.'
        raise problem("this is not a template for an e-mail address", cure)
    return text


Template = Annotated[str, Convert(after=_template)]


class MailServer(Section):
    host: str
    """The server's host name."""
    port: Annotated[int, Limits(ge=1, le=65_535)] | None = None
    """The server's port. The default is 587 for `starttls`, 465 for `implicit` and 25 for
    `none`."""
    tls: Literal["starttls", "implicit", "none"] = "starttls"
    """How the connection is encrypted. `none` allows no password."""
    sender: str = field(metadata={"alias": "from"})
    """The e-mail address that messages come from."""
    user: str | None = None
    """The user to sign in as. It needs `password`."""
    password: Secret | None = None
    """That user's password."""

    def check(self) -> None:
        if not re.fullmatch(_HOST, self.host):
            raise problem("this is not a host name", "Give the name alone, and `port`.", "host")
        if not is_mailbox(self.sender):
            raise problem("this is not an e-mail address", "Write it as name@example.org.", "from")
        if (self.user is None) != (self.password is None):
            raise problem("`user` and `password` go together", "Give both, or neither.")
        if self.password and self.tls == "none":
            raise problem("the password would travel unencrypted", "Remove `tls: none`.", "tls")


class HabitMessages(Section):
    """A habit is worth a message once a week holds this many of its runs and GPU-hours."""

    runs: Annotated[int, Limits(ge=1)] = 3
    """The fewest runs in the last week that must have had the finding."""
    gpu_hours: Annotated[float, Limits(ge=0)] = 4
    """The fewest GPU-hours that those runs must have wasted."""
    every_s: Annotated[float, Limits(ge=1, le=86_400), SECONDS] = 3600
    """The time between two checks. A message that failed is tried again at the next."""


def _switch(given: Any) -> Any:
    switches: dict[str, Any] = {"true": {}, "false": None}
    return switches.get(str(given).lower(), given)


class Notify(Section):
    """An address is an e-mail address, or the name of a channel."""

    mail: MailServer | None = None
    """The SMTP server. E-mail addresses need it."""
    channels: dict[str, Secret] = field(default_factory=dict)
    """For each name of a chat or webhook, the secret that holds its Apprise URL."""
    operator: Names = field(default_factory=list)
    """The addresses of the cluster's operator, who gets the whole digest and the alerts that
    concern the cluster."""
    users: dict[str, Names] = field(default_factory=dict)
    """For each user, their addresses. An empty list means that they get nothing."""
    teams: dict[str, Names] = field(default_factory=dict)
    """For each team, its addresses. They get the team's digest, and warnings for those of its users
    who have no address."""
    departments: dict[str, Names] = field(default_factory=dict)
    """For each department, the addresses that get its digest."""
    user_template: Template | None = None
    """The e-mail address of any user who is not in `users`, such as `"{user}@example.org"`.
    `{user}`, `{team}` and `{cluster}` may stand before the `@`."""
    team_template: Template | None = None
    """The e-mail address of any team that is not in `teams`, in the same form."""
    annotation_domains: Names = field(default_factory=list)
    """The mail domains that a pod's annotation `gpuledger/notify` may name, besides those of the
    templates."""
    habits: Annotated[HabitMessages | None, Convert(before=_switch)] = None
    """Has the service tell an owner once about a wasteful habit, and again when it is fixed. Write
    `habits: true`, or give the keys below."""
    timeout_s: Annotated[float, Limits(gt=0, le=120), SECONDS] = 10
    """How long one try at delivering a message may take."""
    job_end: Literal["all", "wasteful"] | None = None
    """Mails a job's owner when it ends: for `all` jobs that held GPUs, or only for `wasteful` ones,
    which left GPUs idle. By default no such mail is sent."""

    def check(self) -> None:
        if not all(re.fullmatch(r"[\w.-]+", name) for name in self.channels):
            cure = "Use letters, digits and -."
            raise problem("a channel's name is not one word", cure, "channels")
        by_mail = self.user_template or self.team_template or self.annotation_domains
        for keys, address in self._addresses():
            if is_mailbox(address):
                by_mail = address
            elif address not in self.channels:  # not quoted: it may be a URL with its secret
                cure = "Put a URL under `channels`, as NAME: {env: VARIABLE}, and write NAME here."
                if self.channels and ":" not in address:
                    cure = suggest(address, self.channels)
                raise problem("this is neither an e-mail address nor a channel", cure, *keys)
        if self.job_end and not (self.user_template or self.users or self.annotation_domains):
            cure = 'Add user_template: "{user}@example.org", or list them under `users`.'
            raise problem("no user has an address", cure, "job_end")
        if by_mail and self.mail is None:
            cure = "Add mail: {host: smtp.example.org, from: gpuledger@example.org}."
            raise problem("there are e-mail addresses but no mail server", cure)

    def _addresses(self) -> Iterator[tuple[tuple[str, ...], str]]:
        yield from ((("operator",), address) for address in self.operator)
        for key in ("users", "teams", "departments"):
            for name, addresses in getattr(self, key).items():
                yield from (((key, name), address) for address in addresses)


class Target(Section):
    """Met only when every part that is given is met."""

    utilization_percent: Annotated[float, Limits(gt=1, le=100)] | None = None
    """The least percentage of a team's held GPU time in which a kernel ran. For the operator, it is
    a percentage of capacity."""
    p95_wait_minutes: Annotated[float, Limits(ge=0), MINUTES] | None = None
    """The longest that the 95th percentile of waits may be."""
    cost_per_effective_gpu_hour: Annotated[float, Limits(gt=0)] | None = None
    """The most that an effective GPU-hour may cost, over all GPU models and without inference."""
    cost_per_million_tokens: Annotated[float, Limits(gt=0)] | None = None
    """The most that a million prompt and generated tokens may cost. It counts only for a team that
    has inference services."""


class Digest(Section):
    target: Target = field(default_factory=Target)
    """The goal that the digest reports on. It is met only when every part that you set is met. A
    part that was not measured is unknown, and is never met."""


class JobAlert(Section):
    minutes: Minutes = 60
    """How long that must have lasted."""


class MfuAlert(Section):
    drop_percent: Annotated[float, Limits(ge=5, lt=100)] = 25
    """By what percentage the last whole hour's MFU must be below the median of the two to six hours
    before it."""


class BudgetAlert(Section):
    percent: Annotated[list[Annotated[float, Limits(gt=1, le=1000)]], Limits(min_length=1)] = field(
        default_factory=lambda: [80, 100]
    )
    """The percentages of a budget at which an alert is sent."""


class CollectorAlert(Section):
    minutes: Minutes = 30
    """How long that must have lasted."""


class Alerts(Section):
    """Each is off unless it is named."""

    idle_job: JobAlert | None = None
    """All the GPUs of a running job are idle, and the job is not inference. The alert goes to its
    owner, or else to the operator."""
    hung_job: JobAlert | None = None
    """A running job's GPUs read as fully busy at near-idle power. The alert goes to its owner, or
    else to the operator."""
    mfu_drop: MfuAlert | None = None
    """A running job's MFU has fallen. The alert goes to its owner, or else to the operator."""
    budget: BudgetAlert | None = None
    """Much or all of a budget is spent. The alert goes to its user, team or department, and to the
    operator."""
    stale_collector: CollectorAlert | None = None
    """A source fails, or Prometheus has no new samples. The alert goes to the operator."""

    @classmethod
    def prepare(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {given: {}}
        if isinstance(given, list):
            return {str(name): {} for name in given}
        if not isinstance(given, dict):
            return given
        switches: dict[str, Any] = {"none": {}, "true": {}, "false": None}
        return {key: switches.get(str(value).lower(), value) for key, value in given.items()}
