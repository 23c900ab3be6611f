"""The answer of `plan train`."""

from gpuledger.plan.show.train import data, job, parts, words
from gpuledger.plan.show.train.assumptions import assumptions
from gpuledger.plan.train.plan import Plan, speed_range
from gpuledger.plan.train.request import Answered
from gpuledger.render import rounded
from gpuledger.render.answer import Answer, Figure, between
from gpuledger.render.numbers import percent


def answer(result: Answered) -> Answer:
    plan, currency = result.plan, result.currency
    if plan:
        sentences = [job.verdict(each, plan.best.rate, currency) for each in result.beside]
        sentences += _sentences(plan, currency)
        sections = [
            *map(job.part, result.beside),
            parts.layouts(plan, currency),
            parts.step(plan, currency),
            parts.memory(plan),
            parts.failures(plan, currency),
            *parts.scaling(plan, currency),
            *([parts.whole_bill(result.bill, currency)] if result.bill else []),
        ]
    else:
        sentences = [job.stand_ins_verdict(result.beside)]
        sections = [job.stand_ins_part(result.beside)]
    return Answer(
        subject="Training plan",
        headline=sentences[0],
        lead=sentences[1:],
        figures=_figures(plan, currency) if plan else [],
        parts=sections,
        assumptions=assumptions(result),
        missing=_missing(plan),
        warnings=result.warnings,
        json=data.as_json(result),
        rows=data.as_rows(result),
    )


def _sentences(plan: Plan, currency: str) -> list[str]:
    best, each = plan.best, plan.best.prediction
    cost = "" if best.cost is None else f" and {rounded.money(best.cost, currency)}"
    said = [
        f"Training {each.work.shape.name or 'this model'} on {rounded.count(best.tokens)} tokens "
        f"takes {words.days(best.days)}{cost} on {each.cluster.gpus:,} × {each.cluster.gpu.name}.",
        f"Each GPU does {rounded.count(each.tokens_per_s_per_gpu)} tokens/s: {words.layout(each)}.",
    ]
    return said + [
        f"In {other.prediction.layout.precision}, if the model trains well in it: "
        f"{words.days(other.days)}."
        for other in plan.narrower
        if other.days < best.days
    ]


def _figures(plan: Plan, currency: str) -> list[Figure]:
    best, each, costs = plan.best, plan.best.prediction, plan.cost_range()
    time = words.days_range(*plan.time_range(best.days))
    cost = rounded.ends(costs, currency) if costs else ""
    if plan.fixed_days:
        time, cost = f"for {rounded.ends(speed_range(best.tokens))} tokens", ""
    lost = f"{percent(best.recovery.lost_share, 1)} goes on failures and checkpoints"
    mfu = between(*speed_range(each.mfu), percent)
    point = percent(best.point_share, 1)
    return [
        Figure("Time", words.days(best.days), time, lost),
        Figure(
            "Cost",
            rounded.money(best.cost, currency),
            cost,
            f"{rounded.count(best.gpu_hours)} GPU-hours",
        ),
        Figure(
            "MFU", percent(each.mfu), mfu, f"HFU {percent(each.hfu)}; frontier runs have 34–55%"
        ),
        Figure(
            "Energy", words.energy(best.energy_kwh), note="the GPUs alone, at their rated power"
        ),
        Figure("A point of MFU", point, note="of the time")
        if best.cost is None
        else Figure(
            "A point of MFU", rounded.money(best.point_cost, currency), note=f"{point} of the run"
        ),
    ]


def _missing(plan: Plan | None) -> list[str]:
    if plan is None:
        return ["The job's model: give --model, and --seq, for a plan of its own."]
    unknown = {
        "The price of a GPU-hour: give --rate.": plan.best.rate is None,
        "The spot price: give --spot.": plan.spot and plan.spot.rate is None,
        "The GPU's power: give it under `gpus` in the configuration.": plan.best.energy_kwh is None,
    }
    return [text for text, applies in unknown.items() if applies]
