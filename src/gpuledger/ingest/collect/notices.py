"""A source's notices, which last until what they speak of is read again without them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from gpuledger.records.times import HOUR_MS
from gpuledger.sources.live import Piece
from gpuledger.store.manifest import DatedNotice

_SPAN = ""  # the subject of those that came with a slice of time


@dataclass
class Notices:
    by_subject: dict[str, list[DatedNotice]]

    def take(self, piece: Piece, raised: Iterable[DatedNotice]) -> Iterable[DatedNotice]:
        """Returns those that no later reading can take back."""
        if span := piece.span:
            start_ms, end_ms = span.start_ms, span.end_ms
            earlier = self.by_subject.get(_SPAN, [])
            parts = [replace(each, end_ms=min(each.end_ms, start_ms)) for each in earlier]
            parts += [replace(each, start_ms=max(each.start_ms, end_ms)) for each in earlier]
            parts += [replace(each, start_ms=start_ms, end_ms=end_ms) for each in raised]
            self.by_subject[_SPAN] = _joined(each for each in parts if each.start_ms < each.end_ms)
        elif piece.subject:
            self.by_subject[piece.subject] = sorted(raised)
        else:
            return map(_in_whole_hours, raised)
        return ()

    def shown(self) -> Iterator[DatedNotice]:
        return (_in_whole_hours(each) for found in self.by_subject.values() for each in found)


def _joined(notices: Iterable[DatedNotice]) -> list[DatedNotice]:
    joined: list[DatedNotice] = []
    for notice in sorted(notices):
        last = joined[-1] if joined else None
        if last and last.text == notice.text and notice.start_ms <= last.end_ms:
            joined[-1] = replace(last, end_ms=max(last.end_ms, notice.end_ms))
        else:
            joined.append(notice)
    return joined


def _in_whole_hours(notice: DatedNotice) -> DatedNotice:
    """So that a warning in every round does not change the store each minute."""
    start_ms, end_ms = notice.start_ms // HOUR_MS * HOUR_MS, -(-notice.end_ms // HOUR_MS) * HOUR_MS
    return replace(notice, start_ms=start_ms, end_ms=end_ms)
