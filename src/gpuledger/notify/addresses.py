"""Where an owner's messages go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuledger.config import Config
from gpuledger.config.globs import closest
from gpuledger.config.notify import PLACEHOLDER, Notify, is_mailbox

ANNOTATION = "gpuledger/notify"
_MOST_ANNOTATED = 5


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
    return [text for text in named if is_mailbox(text) and _domain(text) in domains][
        :_MOST_ANNOTATED
    ]


def _domain(address: str) -> str:
    return address.rpartition("@")[2].lower()
