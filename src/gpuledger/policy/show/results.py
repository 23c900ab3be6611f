"""What a policy asks of a scheduler, and what came of applying it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Fields = dict[str, Any]  # a field that is None is unset

CONF_TITLE = "Merge these into slurm.conf, above its partitions, and restart slurmctld:"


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
    scheduler: str
    cluster: str
    changes: list[Change]
    omissions: list[Omission] = field(default_factory=list)
    by_hand: list[str] = field(default_factory=list)  # slurm.conf lines that are not in force
    warnings: list[str] = field(default_factory=list)
    undo_file: Path | None = None  # None: nothing was changed
    error: str | None = None
