"""A replay as JSON, as rows, and as a policy file."""

from dataclasses import asdict
from typing import Any

from gpuledger.policy.show.files import policy_file, policy_keys
from gpuledger.records.times import from_ms, iso_utc
from gpuledger.render import caveats
from gpuledger.replay.results import Column, Replay
from gpuledger.replay.simulator.causes import CAUSES


def as_json(replay: Replay) -> dict[str, Any]:
    workload, nearest, search = replay.workload, replay.nearest, replay.search
    return {
        "window": {"start": _iso(workload.begin_s), "end": _iso(workload.jobs[-1].submit_s)},
        "currency": replay.currency,
        "history": replay.history and _column(replay, replay.history),
        "nearest": nearest
        and _column(replay, nearest.column)
        | {
            "mean_wait_error": nearest.mean_wait_error,
            "makespan_error": nearest.makespan_error,
            "median_job_error_s": nearest.median_job_error_s,
            "close": nearest.close,
        },
        "policies": [_column(replay, column) for column in replay.policies],
        "search": search
        and {
            "policy": search.policy,
            "split": _iso(search.split_s),
            "p95_target_s": search.p95_target_s,
            "simulations": search.simulations,
            "tuned": search.tuned and search.tuned.name,
            "fewest": search.fewest and search.fewest.name,
            "target_held": search.target_held,
        },
        **caveats.as_json(replay.warnings),
    }


def as_rows(replay: Replay) -> list[dict[str, Any]]:
    rows = []
    for column in replay.columns:
        row = _figures(replay, column)
        row["nearest"] = bool(replay.nearest and replay.nearest.column is column)
        row |= {f"{line}_gpu_hours": hours for line, hours in column.gpu_hours.items()}
        row |= {f"{line}_cost": cost for line, cost in column.cost.items()}
        row |= {f"wait_{cause}": (column.wait_causes or {}).get(cause) for cause in CAUSES}
        row["guarantee_missed_gpu_hours"] = column.all_guarantees_missed_gpu_hours
        reclaimed = asdict(column.reclaimed) if column.reclaimed else {}
        row |= {f"reclaimed_{name}": value for name, value in reclaimed.items()}
        rows.append(row | {"never_finished": len(column.never_finished)})
    return rows


def first_policy_file(replay: Replay) -> str:
    column = (replay.search and replay.search.tuned) or replay.policies[0]
    assert column.trial.policy
    return policy_file(f"The policy {column.name}, as it was replayed.", [], column.trial.policy)


def _figures(replay: Replay, column: Column) -> dict[str, Any]:
    return {
        "name": column.name,
        **asdict(column.waits),
        "mean_wait_change": replay.mean_wait_change(column),
        "mean_turnaround_s": column.mean_turnaround_s,
        "makespan_s": column.makespan_s,
        "gpus": column.gpus,
        "occupancy": column.occupancy,
        "occupancy_while_submitting": column.occupancy_while_submitting,
        "peak_occupancy": column.peak_occupancy,
        "fragmentation": column.fragmentation,
        "preemptions": column.preemptions,
        "node_failures": column.node_failures,
        "knows_future": column.knows_future,
    }


def _column(replay: Replay, column: Column) -> dict[str, Any]:
    return _figures(replay, column) | {
        "gpu_hours": column.gpu_hours,
        "cost": column.cost,
        "wait_causes": column.wait_causes,
        "guarantee_missed_gpu_hours": column.guarantee_missed_gpu_hours,
        "reclaimed": column.reclaimed and asdict(column.reclaimed),
        "by_team": [{"team": team, **asdict(waits)} for team, waits in column.by_team.items()],
        "by_size": [{"gpus": size, **asdict(waits)} for size, waits in column.by_size.items()],
        "never_finished": column.never_finished,
        "policy": column.trial.policy and policy_keys(column.trial.policy),
    }


def _iso(time_s: float) -> str:
    return iso_utc(from_ms(round(time_s * 1000)))
