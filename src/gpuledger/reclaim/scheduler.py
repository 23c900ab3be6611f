"""What `reclaim` needs of a scheduler."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from gpuledger.config.reclaim import Place
from gpuledger.reclaim.subjects import Subject


class Declined(Exception):
    """The job certainly was not stopped, so a later run may try again."""

    step = "declined"


class Hindered(Declined):
    """By a fault or a missing right, which the operator must hear of."""

    step = "failed"


@dataclass(frozen=True)
class Sight:
    """A job as its scheduler has it now."""

    requests: Sequence[str]  # its owner's words that ask for more time
    how_to_ask: str  # a command that lacks only the duration
    fate: str | None = None  # what freeing would do: "cancelled"; None where it cannot be done
    barrier: str = ""  # why not
    comment: str = ""  # the owner's own, where a request is written in the same place


class Scheduler(Protocol):
    """Every call may raise SourceError."""

    def runs(self, subject: Subject) -> bool:
        """Whether the subject is of this scheduler's cluster."""

    def look(self, subject: Subject, place: Place | None) -> Sight | None:
        """None unless these very attempts still run."""

    def restore_comment(self, subject: Subject, comment: str) -> None:
        """Put back a `Sight.comment` that a request has overwritten."""

    def free(self, subject: Subject, place: Place, sight: Sight, reason: str) -> None:
        """Look once more, leave the reason, and act. After SourceError the outcome is unknown."""

    def has_let_go(self, subject: Subject) -> bool: ...
