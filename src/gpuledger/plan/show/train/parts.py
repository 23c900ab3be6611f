"""The sections of a training plan."""

import numpy as np

from gpuledger.plan.show.train import words
from gpuledger.plan.train.memory import state_gb
from gpuledger.plan.train.plan import Outcome, Plan, time_range
from gpuledger.plan.train.whole_bill import Item
from gpuledger.render import numbers, rounded
from gpuledger.render.answer import Axis, Chart, Line, Mark, Part
from gpuledger.render.numbers import percent
from gpuledger.render.tables import Row, Table

_STEP = {
    "math": "math",
    "memory_bound": "memory",
    "communication": "network",
    "bubble": "bubble",
    "recomputation": "redo",
}


def layouts(plan: Plan, currency: str) -> Part:
    rows = []
    for number, outcome in enumerate(plan.layouts + plan.narrower, start=1):
        each, x = outcome.prediction, outcome.prediction.layout
        narrow = f" {x.precision}" * (number > len(plan.layouts))
        name = f"{number} {words.short_layout(each)}{narrow}"
        cells = [name, x.recompute, str(x.zero), str(x.micro_batch), percent(each.mfu)]
        cells += [f"{each.memory_gib:,.0f}", rounded.count(outcome.days)]
        rows.append(Row([*cells, rounded.money(outcome.cost, currency)]))
    header = ["layout", "recompute", "ZeRO", "micro", "MFU", "GiB", "days", "cost"]
    notes = ["Layouts within a few percent are a tie: try them. pp8×5 has 5 interleaved chunks."]
    notes += ["MFU is of each precision's own peak."] * bool(plan.narrower)
    return Part("The fastest layouts that fit", tables=[Table(header, rows, notes, 2)])


def step(plan: Plan, currency: str) -> Part:
    rows = []
    for number, outcome in enumerate(plan.layouts + plan.narrower, start=1):
        each = outcome.prediction
        shares = [percent(each.seconds[name] / each.step_s) for name in _STEP]
        point = rounded.money(outcome.point_cost, currency)
        worth = percent(outcome.point_share, 1) if outcome.cost is None else point
        ends = [percent(each.hfu), words.energy(outcome.energy_kwh), worth]
        rows.append(Row([str(number), words.span(each.step_s), *shares, *ends]))
    best = plan.best.prediction
    exposed = sorted(best.communication_s.items(), key=lambda item: -item[1])
    kinds = ", ".join(f"{k} {percent(s / best.step_s, 1)}" for k, s in exposed if s)
    notes = [
        "memory: memory-bound work; network: communication that is not hidden; redo: "
        "recomputation; point: what one more point of MFU saves.",
        *[f"The first layout's network time: {kinds}."] * bool(kinds),
    ]
    header = ["", "step", *_STEP.values(), "HFU", "energy", "point"]
    return Part("Where a step's time goes", tables=[Table(header, rows, notes)])


def memory(plan: Plan) -> Part:
    best = plan.best.prediction
    whole = state_gb(best.work.shape.total_parameters)
    parts = ", ".join(f"{name} {gib:,.1f}" for name, gib in best.memory_parts_gib.items())
    state = ", ".join(f"{name} {rounded.count(gb)} GB" for name, gb in whole.items())
    sentences = [
        f"{best.memory_gib:,.1f} of {best.cluster.memory_gib:g} GiB on the fullest GPU: {parts}.",
        f"Before sharding, with float32 gradients and Adam: {state}.",
    ]
    return Part("Memory", sentences)


def failures(plan: Plan, currency: str) -> Part:
    best = plan.best
    ways = {"synchronous saves": best, "asynchronous saves": plan.asynchronous}
    ways |= {"on demand": plan.on_demand} if plan.on_demand.rate != best.rate else {}
    ways |= {"on spot": plan.spot} if plan.spot else {}
    rows = [_failure_row(name, outcome, currency) for name, outcome in ways.items()]
    sentences = [
        f"Expect a failure every {words.span(best.recovery.between_failures_s)}, "
        f"{numbers.quantity(float(f'{best.failures:.2g}'))} in all.",
        "On spot, the run would hardly ever reach a checkpoint."
        if plan.spot is None
        else f"Spot is cheaper below {percent(plan.spot_break_even_share)} of the on-demand price.",
    ]
    header = ["", "save every", "pausing", "time lost", "days", "cost"]
    return Part("Failures", sentences, _interval_chart(plan), [Table(header, rows)])


def scaling(plan: Plan, currency: str) -> list[Part]:
    if len(plan.scaling) < 2:
        return []
    gpus, days = [o.prediction.cluster.gpus for o in plan.scaling], [o.days for o in plan.scaling]
    low, high = zip(*map(time_range, days), strict=True)
    chart = Chart(
        "The days of the run against the number of GPUs, each with its best layout.",
        Axis("GPUs", ticks={count: f"{count:,}" for count in gpus}, log=True),
        Axis("days", rounded.count),
        [Line("days", gpus, days, (low, high))],
        [Mark(plan.best.prediction.cluster.gpus, plan.best.days, "this plan")],
    )
    rows = [
        Row(
            [
                f"{count:,}",
                words.short_layout(each.prediction),
                rounded.count(each.prediction.work.tokens_per_step),
                percent(each.prediction.mfu),
                rounded.count(each.days),
                rounded.money(each.cost, currency),
            ]
        )
        for count, each in zip(gpus, plan.scaling, strict=True)
    ]
    table = Table(["GPUs", "layout", "tokens a step", "MFU", "days", "cost"], rows, text_columns=2)
    return [Part("On fewer or more GPUs", chart=chart, tables=[table])]


def whole_bill(items: list[Item], currency: str) -> Part:
    names = {"experiments": "experiments, failed runs"}
    rows = [
        Row(
            [
                names.get(item.name, item.name),
                item.basis,
                rounded.ends(item.cost, currency) if item.cost else numbers.UNKNOWN,
            ]
        )
        for item in items
    ]
    notes = ["--cost staff=2M puts your own figure in an item's place."]
    return Part("The whole bill", tables=[Table(["", "basis", "cost"], rows, notes, 2)])


def _failure_row(name: str, outcome: Outcome, currency: str) -> Row:
    recovery = outcome.recovery
    times = [words.span(recovery.interval_s), words.span(recovery.checkpoints.pause_s)]
    totals = [rounded.count(outcome.days), rounded.money(outcome.cost, currency)]
    return Row([name, *times, percent(recovery.lost_share, 1), *totals])


def _interval_chart(plan: Plan) -> Chart:
    kinds = {"synchronous": plan.best.recovery, "asynchronous": plan.asynchronous.recovery}
    lines, marks = [], []
    for name, recovery in kinds.items():
        shortest_s = max(plan.asynchronous.recovery.interval_s / 4, recovery.checkpoints.lag_s)
        intervals_s = np.geomspace(shortest_s, 8 * plan.best.recovery.interval_s, 60)
        lost = recovery.lost_shares(intervals_s.tolist())
        lines.append(Line(name, (intervals_s / 60).tolist(), lost))
        best_s = recovery.interval_s
        marks.append(Mark(best_s / 60, recovery.lost_share, words.span(best_s)))
    most = min(4 * plan.best.recovery.lost_share, 1)
    return Chart(
        "The share of time lost against the time between checkpoints.",
        Axis("minutes between checkpoints", rounded.count, log=True),
        Axis("time lost", lambda share: percent(share, 1), most=most),
        lines,
        marks,
        in_terminal=False,
    )
