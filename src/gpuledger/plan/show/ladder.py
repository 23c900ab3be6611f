"""The answer of `plan ladder`."""

from functools import partial

from gpuledger.plan.ladder.costs import PricedRung
from gpuledger.plan.ladder.ladder import Ladder
from gpuledger.plan.show import ladder_data, ladder_notes
from gpuledger.plan.show.ladder_notes import short
from gpuledger.plan.show.serve_words import small_money
from gpuledger.render import numbers
from gpuledger.render.answer import Answer, Axis, Chart, Figure, Line, Mark, Part, between
from gpuledger.render.tables import Row, Table

_NAMES = {
    "prompting": "prompting",
    "cached_context": "cached context",
    "rag": "RAG",
    "fine_tuning": "fine-tuning",
    "from_scratch": "training from scratch",
}
_WORTH_SAYING = 0.95  # of the cost of the lowest rung
_money = partial(numbers.money, currency="USD")


def answer(ladder: Ladder, warnings: list[str]) -> Answer:
    chosen, queries = ladder.recommended, ladder.problem.queries_per_month
    headline = "No rung can do all that is needed."
    if chosen:
        headline = f"Start with {_name(chosen)}, the lowest rung that can work"
        cost = chosen.per_month(queries)
        headline += "." if cost is None else f": {_money(cost)} a month."
    return Answer(
        "Should we train our own?",
        headline,
        ladder_data.as_json(ladder),
        ladder_data.as_rows(ladder),
        lead=_lead(ladder),
        figures=_figures(chosen, queries) if chosen else [],
        parts=[_rungs(ladder), *_volume(ladder)],
        assumptions=ladder_notes.assumptions(ladder),
        missing=ladder_notes.missing(ladder),
        warnings=warnings,
    )


def _name(priced: PricedRung) -> str:
    rung = priced.rung
    if rung.first_training_tokens and rung.context_tokens:
        return f"{_NAMES[rung.name]} with {'RAG' if rung.retrieves else 'full context'}"
    return _NAMES[rung.name]


def _lead(ladder: Ladder) -> list[str]:
    queries, chosen = ladder.problem.queries_per_month, ladder.recommended
    if chosen is None:
        return ["Drop a need, or split the knowledge into parts that fit the context window."]
    cheapest = ladder.cheapest(queries)
    least, cost = cheapest and cheapest.per_month(queries), chosen.per_month(queries)
    if cheapest and least and cost and least < _WORTH_SAYING * cost:
        return [f"At this volume, {_name(cheapest)} is cheaper: {_money(least)} a month."]
    return []


def _figures(chosen: PricedRung, queries: float) -> list[Figure]:
    low, cost, high = (chosen.per_month(queries * times) for times in (0.5, 1, 2))
    ends = f"{between(low, high, _money)} at half to twice the queries" if low and high else ""
    gpus, hours = chosen.serving_gpus(queries), chosen.training_gpu_hours
    return [
        Figure("A month", _money(cost), ends),
        Figure("1,000 queries", small_money(cost and 1000 * cost / queries, "USD")),
        Figure("Up front", _money(chosen.up_front)),
        *[Figure("GPUs to serve", numbers.quantity(gpus))] * bool(gpus),
        *[Figure("GPU-hours to train", numbers.quantity(hours))] * bool(hours),
    ]


def _rungs(ladder: Ladder) -> Part:
    queries, rows, notes = ladder.problem.queries_per_month, [], []
    for each in ladder.rungs:
        verdict = "start here" if each is ladder.recommended else "can work"
        if each.obstacles:
            verdict = "ruled out"
            notes.append(f"Not {_name(each)}: {'; '.join(each.obstacles)}.")
        costs = [each.up_front, each.updates_per_month, each.serving_per_month(queries)]
        cells = [
            numbers.DASH if cost is None and each.obstacles else _money(cost)
            for cost in (*costs, each.per_month(queries))
        ]
        rows.append(Row([_name(each), verdict, *cells]))
    header = ["", "", "up front", "updates", "queries", "a month"]
    said = f"A month has its updates, its queries and 1/{ladder.months:.3g} of the up-front cost."
    return Part("The five rungs", [said], tables=[Table(header, rows, notes, text_columns=2)])


def _volume(ladder: Ladder) -> list[Part]:
    lines = []
    for each in ladder.working:
        if costs := [cost for volume in ladder.volumes if (cost := each.per_month(volume))]:
            each_thousand = [1000 * c / v for c, v in zip(costs, ladder.volumes, strict=True)]
            lines.append(Line(_name(each), ladder.volumes, each_thousand))
    if not lines:
        return []
    said, marks = list[str](), []
    for crossing in ladder.crossings:
        at = crossing.queries_per_month
        if not said:
            said.append(f"Under {short(at)} queries a month, {_name(crossing.below)} is cheapest.")
        said.append(f"From {short(at)}, {_name(crossing.above)} is.")
        marks.append(Mark(at, 1000 * (crossing.above.per_month(at) or 0) / at, short(at)))
    if not said and len(lines) > 1 and (cheapest := ladder.cheapest(ladder.volumes[0])):
        said.append(f"At every volume drawn, {_name(cheapest)} is cheapest.")
    # A fleet that serves ten queries would flatten every other line.
    tops = [1.5 * mark.y for mark in marks] + [10 * max(min(line.y) for line in lines)]
    chart = Chart(
        "The cost of 1,000 queries against the queries a month, for each rung that can work.",
        Axis("queries a month", short, log=True),
        Axis(
            "cost of 1,000 queries",
            partial(small_money, currency="USD"),
            log=True,
            most=max(tops) if len(lines) > 1 else None,
        ),
        lines,
        marks,
    )
    return [Part("Cost against volume", [" ".join(said)] * bool(said), chart)]
