"""What to connect, to learn what the ledger leaves unknown."""

from collections.abc import Iterator

from gpuledger.ledger.entries import Row, Selection
from gpuledger.ledger.results import NextStep

_LEAST_UNKNOWN_SHARE = 0.002  # of allocated time; the edges of any export leave about this much


def next_steps(entries: Selection, total: Row) -> Iterator[NextStep]:
    least_s = total["allocated_s"] * _LEAST_UNKNOWN_SHARE
    if not entries.knowledge.capacity:
        yield NextStep("capacity", None, "Add `scontrol show node` output or a nodes table.")
    if total["unmeasured_s"] > least_s:
        action = (
            f"Check the GPU exporter on {_worst_nodes(entries, 'unmeasured_s')}."
            if total["measured_s"]
            else "Add dcgm-exporter, AMD exporter or nvidia-smi data for these nodes."
        )
        yield NextStep("unmeasured", total["unmeasured_s"] / 3600, action)
    ratable = "if(kind = 'hpc', 0, unrated_s)"
    if (
        total["unrated_s"] > least_s
        and (unrated_s := entries.book.db.value(f"SELECT sum({ratable}) FROM entries")) > least_s
    ):
        where = f" on {_worst_nodes(entries, ratable)}" if total["rated_s"] else ""
        counters = "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE and DCGM_FI_DEV_SM_CLOCK"
        action = f"Export {counters}{where}, or add training logs."
        yield NextStep("unrated", unrated_s / 3600, action)
    if not entries.knowledge.rates:
        yield NextStep("cost", None, "Give the price of a GPU-hour with --rate.")


def _worst_nodes(entries: Selection, amount: str) -> str:
    rows = entries.book.db.rows(f"""
        SELECT node FROM entries GROUP BY node
        QUALIFY sum({amount}) > max(sum({amount})) OVER () / 10
        ORDER BY sum({amount}) DESC, node""")
    more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
    return ", ".join(row["node"] for row in rows[:3]) + more
