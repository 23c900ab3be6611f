"""The days that a question's filter leaves, for figures that do not come from `entries`."""

import pyarrow as pa

from gpuledger.ledger import periods
from gpuledger.ledger.entries import Selection
from gpuledger.records.times import Window

_LEFT_OUT = "SELECT DISTINCT day FROM all_entries EXCEPT SELECT DISTINCT day FROM entries"
_SPANS = pa.schema([("start_ms", pa.int64()), ("end_ms", pa.int64())])


def chosen_spans(entries: Selection) -> list[Window]:
    """Also makes the view `chosen_spans`."""
    db, window = entries.book.db, entries.window
    left_out = {row["day"] for row in db.rows(_LEFT_OUT)} if entries.where else set()
    days = list(periods.days(window, entries.book.zone))
    ends_ms = [*(start_ms for start_ms, _ in days[1:]), window.end_ms]
    spans: list[Window] = []
    for (start_ms, day), end_ms in zip(days, ends_ms, strict=True):
        if day.isoformat() not in left_out:
            joins = spans and spans[-1].end_ms == start_ms
            spans.append(Window(spans.pop().start_ms if joins else start_ms, end_ms))
    rows = [{"start_ms": span.start_ms, "end_ms": span.end_ms} for span in spans]
    db.view_rows("chosen_spans", rows, _SPANS)
    return spans
