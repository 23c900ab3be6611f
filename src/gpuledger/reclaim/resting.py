"""What a GPU model draws at rest, where the catalog does not say: learnt from its own cards."""

from gpuledger.ledger.book import Book
from gpuledger.records.times import DAY_MS, HOUR_MS, Window

_LOOKBACK_MS = 7 * DAY_MS
_UNKNOWN = """
    SELECT DISTINCT gpu_model FROM lane_models
    WHERE rated_power_w IS NOT NULL AND resting_w IS NULL AND start_ms < $end AND end_ms > $start"""
# Only a job that was seen to work afterwards, at clearly more power, shows that its 0% meant rest:
# zeros that never end may be a reading that has stuck.
_RESTING = """
    WITH own AS (
        SELECT *, max(time_ms) FILTER (2 * active_s > measured_s)
            OVER (PARTITION BY gpu_model, holder, node_id) AS last_work_ms
        FROM hours
        WHERE holder IS NOT NULL AND pooled_s = 0
            AND metered_s > 0 AND measured_s >= 0.9 * metered_s
    ), draws AS (
        SELECT gpu_model,
            sum(energy_j) FILTER (active_s = 0) / sum(metered_s) FILTER (active_s = 0) AS resting_w,
            max(energy_j / metered_s) FILTER (2 * active_s > measured_s) AS working_w
        FROM own WHERE time_ms <= last_work_ms GROUP BY gpu_model, holder, node_id
    )
    SELECT gpu_model, median(resting_w) AS resting_w FROM draws WHERE working_w >= 1.5 * resting_w
    GROUP BY gpu_model"""


def learn_resting_w(book: Book, window: Window) -> dict[str, float]:
    """By model, from the window and the week before it. This replaces the view `hours`."""
    bounds = {"start": window.start_ms, "end": window.end_ms}
    models = {row["gpu_model"] for row in book.db.rows(_UNKNOWN, bounds)}
    if not models or not book.extent:
        return {}
    # Whole hours, which a store has ready.
    start_ms = max((window.start_ms - _LOOKBACK_MS) // HOUR_MS * HOUR_MS, book.extent.start_ms)
    if start_ms >= (end_ms := min(window.end_ms // HOUR_MS * HOUR_MS, book.extent.end_ms)):
        return {}
    book.load(Window(start_ms, end_ms))
    rows = book.db.rows(_RESTING)
    return {row["gpu_model"]: row["resting_w"] for row in rows if row["gpu_model"] in models}
