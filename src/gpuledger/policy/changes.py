"""Bringing a scheduler to a wanted state, one object at a time."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal, Protocol

from gpuledger.policy.show.results import Applied, Change, Fields, Item, Omission
from gpuledger.replay.policy import Policy
from gpuledger.sources.live import SourceError

Scheduler = Literal["slurm", "kueue"]


@dataclass
class Plan:
    items: list[Item]  # each comes after those that it refers to
    omissions: list[Omission] = field(default_factory=list)
    conf: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Target(Protocol):
    """A live scheduler. All but `check` may raise SourceError."""

    cluster: str

    def draft(self) -> tuple[Policy, list[Omission]]: ...

    def plan(self, policy: Policy, now: datetime) -> Plan: ...

    def check(self, item: Item) -> None:
        """Raises InputError for an item that no policy could have led to."""

    def read(self, item: Item) -> Fields | None:
        """The item's fields as they are now; for one to be deleted, all that would restore it."""

    def write(self, change: Change) -> None: ...

    def close(self) -> None: ...


def difference(target: Target, wanted: Iterable[Item]) -> list[Change]:
    changes = []
    for item in wanted:
        if (found := target.read(item)) == item.fields:
            continue
        if found is not None and item.fields is not None:
            differing = {key: value for key, value in item.fields.items() if found[key] != value}
            item, found = replace(item, fields=differing), {key: found[key] for key in differing}
        changes.append(Change(replace(item, fields=found), item))
    return changes


def carry_out(target: Target, applied: Applied) -> None:
    """Stops at the first failure, since later objects may refer to that one."""
    for change in applied.changes:
        try:
            target.write(change)
            # sacctmgr can exit 0 having changed nothing, and a webhook can rewrite an object.
            if target.read(change.after) != change.after.fields:
                cause = "The change was accepted, but reads back differently."
                raise SourceError(cause, "Check your rights, and what else manages this object.")
        except (SourceError, KeyboardInterrupt) as error:
            change.status = "failed"
            applied.error = f"{change.after.label}: {str(error) or 'interrupted.'}"
            return
        change.status = "done"
