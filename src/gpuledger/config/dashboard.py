"""Who may see the dashboard."""

from dataclasses import field
from ipaddress import ip_address, ip_network
from typing import Annotated, Any

from gpuledger.config.secrets import Secret, WholePath
from gpuledger.config.section import (
    ONE_OR_MANY,
    Convert,
    Limits,
    Names,
    Section,
    problem,
)
from gpuledger.config.server import Url

GROUP = "group:"  # before a group's name, in a list of people
_Header = Annotated[str, Limits(pattern=r"^[A-Za-z0-9-]+$")]


def _network(text: str) -> str:
    try:
        network = ip_network(text)
    except ValueError:
        cure = "Write it as 10.0.0.5 or 10.0.0.0/29. A host name can be forged."
        raise problem(f"{text!r} is not an address", cure) from None
    if not network.prefixlen:
        raise problem("this trusts every address", "Give the proxy's own address.")
    return text


class Token(Section):
    token: Secret
    """The token, of at least 16 characters. One that is kept in a file can be replaced without a
    restart."""
    admin: bool = False
    """Whether the token sees everything."""
    teams: Names = field(default_factory=list)
    """The teams that the token sees. These are names, and not globs."""

    def check(self) -> None:
        if self.admin == bool(self.teams):
            cure = "Give it either `admin: true` or `teams: [NAME]`."
            raise problem("a token is an admin's or a team's", cure)


class Proxy(Section):
    """A proxy that signs users in, and names them in a header."""

    addresses: Annotated[list[Annotated[str, Convert(after=_network)]], Limits(min_length=1)]
    """The proxy's IP addresses or networks, such as `10.0.0.0/29`. The headers count only on
    connections from these."""
    header: _Header = "X-Forwarded-User"
    """The header that holds the user's name. The proxy must overwrite it."""
    groups_header: _Header | None = None
    """The header that holds the user's groups, joined by commas. It has no default, because users
    could forge a header that the proxy does not overwrite."""
    domain: str | None = None
    """A domain to take off names: with `example.org`, `ada@example.org` is the user `ada`."""
    secret: Secret | None = None
    """A token that the proxy sends as `X-Proxy-Secret`, or as the password of Basic authentication.
    It is required on loopback. Set it too if users can log in to the proxy's machine, since they
    then connect from its address."""
    admins: Names = field(default_factory=list)
    """More admins, who count as if they were in `dashboard.admins`."""
    teams: dict[str, Names] = field(default_factory=dict)
    """For each team, more leads, who count as if they were in `dashboard.leads`."""

    def check(self) -> None:
        local = map(ip_address, ("127.0.0.1", "::1"))
        networks = [ip_network(address) for address in self.addresses]
        is_local = any(each in network for each in local for network in networks)
        if not self.secret and (is_local or any(network.is_loopback for network in networks)):
            cure = "Add `secret: {file: PATH}`, and have the proxy send it as X-Proxy-Secret."
            raise problem("any user of this machine could pass for the proxy", cure)


class Munge(Section):
    socket: WholePath | None = None
    """The socket of `munged` on the service's machine. The default is MUNGE's own."""


def _switch(given: Any) -> Any:
    """`true` is the section with its defaults, and `false` is none."""
    return {"true": {}, "false": None}.get(str(given).lower(), given)


def _names_a_team(pattern: str) -> str:
    if pattern.count("*") != 1:
        raise problem("it needs one * where the team's name stands", 'Write it as "*-leads".')
    return pattern


class Dashboard(Section):
    """With none of the first four keys, the dashboard makes a token and prints it."""

    open: bool = False
    """Whether to show everything to every user of the machine, with no sign-in. It cannot stand
    beside `tokens`, `proxy` or `munge`."""
    tokens: list[Token] = field(default_factory=list)
    """Tokens for programs and browsers. Each has either `admin: true` or `teams`."""
    proxy: Proxy | None = None
    """A reverse proxy that signs users in, and names them in a header."""
    munge: Annotated[Munge | None, Convert(before=_switch)] = None
    """Signs users in with MUNGE, as Slurm does. Write `munge: true`, or give the key below."""
    admins: Names = field(default_factory=list)
    """The users who see everything. A group is written `group:NAME`. Under MUNGE, root and the
    service's own account are admins too."""
    leads: dict[str, Names] = field(default_factory=dict)
    """For each team, the users and groups that see all its jobs, findings, charges and budgets."""
    heads: dict[str, Names] = field(default_factory=dict)
    """For each department, the users and groups that lead all its teams."""
    lead_groups: Annotated[list[Annotated[str, Convert(after=_names_a_team)]], ONE_OR_MANY] = field(
        default_factory=list
    )
    """Patterns for the groups that lead a team, in which one `*` stands for the team. With
    `"*-leads"`, the group `nlp-leads` leads `nlp`."""
    coordinators: bool | None = None
    """Whether Slurm's coordinators lead the teams of their accounts. By default they do where
    `munge` is on."""
    host_names: Names = field(default_factory=list)
    """The names that a request's `Host` header may hold, besides loopback's and that of `url`. A
    server on loopback always refuses other names, so that no web site can read the dashboard by
    pointing its own name there. Any other server refuses them once this is set."""
    url: Url | None = None
    """The address that browsers use, with any path. A proxy may pass that path on or take it
    off."""

    @property
    def is_configured(self) -> bool:
        """Whether it says how people are known."""
        return bool(self.tokens or self.proxy or self.munge)

    def check(self) -> None:
        if self.open and self.is_configured:
            cure = "Remove `open`, or else `tokens`, `proxy` and `munge`."
            raise problem("an open dashboard would ask nobody for a token or a name", cure)
