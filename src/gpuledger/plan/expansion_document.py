"""What to add to the GPUs in hand, as `forecast` and `plan buy` both show it."""

from dataclasses import asdict
from typing import Any

from gpuledger.plan.buy_words import gpus, money, option_json, way_to_pay
from gpuledger.plan.expansion import Decision, Expansion, Step, Waits
from gpuledger.plan.wording import ends_json
from gpuledger.render import numbers
from gpuledger.render.dates import duration
from gpuledger.render.document import Row, Section, Table


def decision(found: Expansion, currency: str) -> list[str]:
    """What to do, and then any other choice, as sentences with no capital or full stop."""
    waits, best, for_waits = found.waits, found.cheapest, found.for_waits
    shortening = for_waits and for_waits.more_gpus and _buy(found, for_waits.more_gpus, currency)
    match found.decision:
        case Decision.ADD_FOR_COST if best:
            rent = money(found.beside_commitment(best), currency)
            peaks = [f"rent the peaks on demand, for {rent} a year"] * (best.sizing == "mix")
            return [_buy(found, best.fleet.gpus, currency), *peaks]
        case Decision.ADD_FOR_WAITS if shortening:
            return [shortening]
        case Decision.RENT_THE_PEAKS if best:
            cost = money(best.cost_per_year, currency)
            rent = f"buy no more, and rent the peaks ({way_to_pay(best)}) for {cost} a year"
            other = [f"or, for work that cannot move, {shortening}"] if shortening else []
            return [rent, *other]
        case Decision.WAITS_ARE_SHORT if for_waits:
            return [f"buy no more, as the p95 wait is {_p95(for_waits)}"]
        case Decision.DEMAND_IS_MET:
            return ["buy no more, as no hour needs more than you have"]
        case Decision.TARGET_OUT_OF_REACH if waits:
            most = waits.steps[-1]
            return [f"even with {most.more_gpus:,} more, the p95 wait is {_p95(most)}"]
    return []


def _buy(found: Expansion, more_gpus: int, currency: str) -> str:
    text = f"{'reserve' if found.terms == 'reserved' else 'buy'} {more_gpus:,} more"
    if found.waits and found.waits.trusted and (step := found.waits.at(more_gpus)):
        today = found.waits.steps[0]
        if step.p95_wait_s < today.p95_wait_s:
            text += f", and the p95 wait falls from {_p95(today)} to {_p95(step)}"
    if cost := found.cost_per_year(more_gpus):
        text += f", for {money(cost, currency)} a year"
    return text


def _p95(step: Step) -> str:
    return duration(step.p95_wait_s)


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def section(found: Expansion, currency: str, prefix: str = "") -> Section:
    have, sizing = gpus(found.in_hand.gpus), found.sizing
    blocks: list[str | Table] = [
        f"You have {have} GPUs, which are already paid for. In this scenario "
        + (
            f"you are short of {gpus(sizing.mean_gpus)} on average, and of "
            f"{gpus(sizing.peak_gpus)} at the peak, allowing for downtime."
            if sizing.peak_gpus
            else "no hour needs more."
        )
    ]
    if sizing.options:
        rows = [Row([way_to_pay(o), money(o.cost_per_year, currency)]) for o in sizing.options]
        blocks.append(Table(["for the shortfall, cheapest first", "a year"], rows))
    if waits := found.waits:
        rows = []
        for step in waits.steps:
            cost = found.cost_per_year(step.more_gpus)
            cells = [f"{step.more_gpus:,}", _p95(step), duration(step.mean_wait_s)]
            price = money(cost, currency) if cost else numbers.UNKNOWN
            rows.append(Row([*cells, price if step.more_gpus else numbers.DASH]))
        blocks.append(Table(["more GPUs", "p95 wait", "mean wait", "a year"], rows, [_how(waits)]))
    return Section(f"{prefix}What to add", blocks)


def _how(waits: Waits) -> str:
    text = f"The latest {numbers.counted(waits.jobs, 'job')}"
    if waits.demand_factor != 1:
        text += f", grown to {numbers.quantity(waits.demand_factor)} times the work,"
    text += f" were replayed under the policy {waits.policy}, with nothing rented."
    if waits.recorded_p95_wait_s is None:
        text += " The records have no starts to check that against."
    else:
        where = "On these GPUs" if waits.demand_factor == 1 else "Before that growth,"
        text += f" {where} the recorded p95 wait is {duration(waits.recorded_p95_wait_s)}."
    if not waits.trusted:
        text += " The replay is far from the recorded waits, so nothing is advised on it."
    if stranded := waits.steps[0].stranded_jobs:
        text += f" Jobs that never finish on today's GPUs: {stranded:,}."
    return text


def missing(found: Expansion | None, all_rented: bool) -> list[str]:
    if found is None and all_rented:
        return []
    if found is None:
        return [
            "What to add to owned or reserved GPUs, or lease out: it takes a node listing that has "
            "every job's GPU model, and everyone's demand."
        ]
    if found.why_no_waits:
        return [f"What more GPUs would do to waits: {found.why_no_waits}"]
    if found.waits and not found.waits.trusted:
        return ["What more GPUs would do to waits: give --policy, from `gpuledger policy import`."]
    return []


def as_json(found: Expansion | None) -> dict[str, Any] | None:
    if found is None:
        return None
    waits, advised = found.waits, found.for_waits
    return {
        "gpus_in_hand": found.in_hand.gpus,
        "node_gpus": found.in_hand.node_gpus,
        "terms": found.terms or None,
        "options": [option_json(option) for option in found.sizing.options],
        "waits": waits
        and asdict(waits)
        | {
            "advised_more_gpus": advised.more_gpus if advised else None,
            "steps": [
                asdict(step) | {"cost_per_year": ends_json(found.cost_per_year(step.more_gpus))}
                for step in waits.steps
            ],
        },
    }
