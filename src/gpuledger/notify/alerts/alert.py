"""What a check finds."""

from dataclasses import dataclass

from gpuledger.notify import Message


@dataclass(frozen=True)
class Alert:
    kind: str
    subject: str  # the same in every round
    addresses: list[str]
    message: Message
    # When the subject was last seen to be well. Only that ends an episode; a gap in the data
    # does not.
    well_ms: int = 0
