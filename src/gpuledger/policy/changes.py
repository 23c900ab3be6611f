"""Bringing a scheduler to a wanted state, one object at a time, and the file that undoes it."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, ValidationError

from gpuledger.errors import InputError
from gpuledger.parsing.text import as_text
from gpuledger.replay.policy import Policy
from gpuledger.sources.live import SourceError

Fields = dict[str, Any]  # a field that is None is unset

CONF_TITLE = "Merge these into slurm.conf, above its partitions, and restart slurmctld:"

NO_SUCH_SETTING = "A replay has no such setting."
Scheduler = Literal["slurm", "kueue"]

_MAX_BYTES = 16_000_000


@dataclass(frozen=True)
class Omission:
    """A setting that the other side cannot express, or only in part."""

    setting: str
    reason: str

    def __str__(self) -> str:
        return f"{self.setting}: {self.reason}"


@dataclass(frozen=True)
class Item:
    """One object of a scheduler. Fields that it does not name are none of our business."""

    kind: str
    name: str
    fields: Fields | None  # None: it does not exist
    namespace: str | None = None

    @property
    def label(self) -> str:
        return f"{self.kind} {self.namespace + '/' if self.namespace else ''}{self.name}"


@dataclass
class Change:
    """One object as it is and as it should be, with only the fields that differ."""

    before: Item
    after: Item
    status: Literal["pending", "done", "failed"] = "pending"

    @property
    def action(self) -> str:
        if self.after.fields is None:
            return "delete"
        return "create" if self.before.fields is None else "change"


@dataclass
class Applied:
    """The difference between a plan and a cluster, and how far applying it got."""

    scheduler: str
    cluster: str
    changes: list[Change]
    omissions: list[Omission] = field(default_factory=list)
    by_hand: list[str] = field(default_factory=list)  # slurm.conf lines that are not in force
    warnings: list[str] = field(default_factory=list)
    undo_file: Path | None = None  # None: nothing was changed
    error: str | None = None


@dataclass
class Plan:
    """What a policy asks of a scheduler. `conf` holds lines for slurm.conf."""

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
    """The changes that would make the wanted items so, in their order."""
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
    """Make the changes. It stops at the first failure, since later objects may refer to that."""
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


class Undo(BaseModel):
    """The file that puts a cluster back as it was."""

    model_config = ConfigDict(extra="forbid")

    gpuledger_undo: Literal[1]
    scheduler: Scheduler
    cluster: str
    items: list[Item]  # in the order in which to restore them


def save_undo(undo: Undo, folder: Path, now: datetime) -> Path:
    """Write a new file in `folder`. It is on disk when this returns, and replaces no other."""
    prefix = f"undo-{now.astimezone(UTC):%Y%m%dT%H%M%SZ}-"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(".json", prefix, folder)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(undo.model_dump_json(indent=2) + "\n")
            file.flush()
            os.fsync(descriptor)
    except OSError as error:
        cause = f"the undo file cannot be saved, so nothing was changed: {error.strerror}"
        raise InputError(cause, "Choose another --undo-dir.", file=folder) from None
    return Path(name)


def load_undo(path: Path) -> Undo:
    try:
        with path.open("rb") as file:
            return Undo.model_validate_json(as_text(file.read(_MAX_BYTES)))
    except OSError as error:
        cause = f"it cannot be read: {error.strerror}"
        raise InputError(cause, "Check the path.", file=path) from None
    except ValidationError:
        cure = "Give --undo a file that `policy apply --yes` saved. A policy goes without --undo."
        raise InputError("this is not a whole undo file", cure, file=path) from None
