"""`plan ladder` as JSON and as rows."""

from typing import Any

from gpuledger.plan.ladder.costs import PricedRung
from gpuledger.plan.ladder.hosted import PRICE_LIST
from gpuledger.plan.ladder.ladder import Ladder


def as_json(ladder: Ladder) -> dict[str, Any]:
    problem, hosted = ladder.problem, ladder.models.hosted
    cheapest = ladder.cheapest(problem.queries_per_month)
    return {
        "currency": "USD",
        "knowledge_tokens": problem.knowledge_tokens,
        "changes_per_month": problem.changes_per_month,
        "queries_per_month": problem.queries_per_month,
        "needs": sorted(problem.needs),
        "api_model": f"{hosted.provider}:{hosted.name}",
        "api_prices": PRICE_LIST,
        "recommended": ladder.recommended and ladder.recommended.rung.name,
        "cheapest": cheapest and cheapest.rung.name,
        "rungs": [*map(_rung, ladder.rungs)],
        "crossings": [
            {
                "queries_per_month": crossing.queries_per_month,
                "below": crossing.below.rung.name,
                "above": crossing.above.rung.name,
            }
            for crossing in ladder.crossings
        ],
    }


def as_rows(ladder: Ladder) -> list[dict[str, Any]]:
    return [
        _rung(each)
        | {"obstacles": "; ".join(each.obstacles), "recommended": each is ladder.recommended}
        | {"currency": "USD"}
        for each in ladder.rungs
    ]


def _rung(priced: PricedRung) -> dict[str, Any]:
    queries = priced.problem.queries_per_month
    return {
        "rung": priced.rung.name,
        "works": not priced.obstacles,
        "obstacles": priced.obstacles,
        "context_tokens": priced.rung.context_tokens,
        "training_gpu_hours": priced.training_gpu_hours,
        "serving_gpus": priced.serving_gpus(queries),
        "up_front_cost": priced.up_front,
        "update_cost_per_month": priced.updates_per_month,
        "serving_cost_per_month": priced.serving_per_month(queries),
        "cost_per_month": priced.per_month(queries),
    }
