"""What `plan ladder` shows: the rungs, their cost against volume, and what is assumed."""

from functools import partial
from typing import Any

from gpuledger.parsing.durations import MONTH_S
from gpuledger.plan.ladder.models import EMBEDDER, MFU, PEAK_TO_MEAN, PRICE_LIST, TARGETS
from gpuledger.plan.ladder.pricing import (
    CACHE_LIFE_S,
    CHANGED_SHARE,
    Ladder,
    PricedRung,
    cache_hit_share,
)
from gpuledger.plan.ladder.problem import NEEDS
from gpuledger.plan.ladder.rungs import RETRIEVED_TOKENS, pretraining_tokens
from gpuledger.plan.wording import latency, small_money
from gpuledger.render import numbers
from gpuledger.render.document import (
    Assumption,
    Axis,
    Chart,
    Document,
    Figure,
    Figures,
    Headline,
    Line,
    Mark,
    Row,
    Section,
    Table,
    Warnings,
)
from gpuledger.render.numbers import between

_NAMES = {
    "prompting": "prompting",
    "cached_context": "cached context",
    "rag": "RAG",
    "fine_tuning": "fine-tuning",
    "from_scratch": "training from scratch",
}
_WORTH_SAYING = 0.95  # of the cost of the lowest rung
_money = partial(numbers.money, currency="USD")


def document(ladder: Ladder, warnings: list[str]) -> Document:
    chosen, queries = ladder.recommended, ladder.problem.queries_per_month
    headline = "No rung can do all that is needed."
    if chosen:
        headline = f"Start with {_name(chosen)}"
        headline += ", the lowest rung that can work" * (chosen is ladder.working[0])
        cost = chosen.per_month(queries)
        headline += "." if cost is None else f": {_money(cost)} a month."
    return Document(
        title="Should we train our own?",
        blocks=lambda page: [
            Headline(headline, _lead(ladder)),
            Figures(_figures(chosen, queries) if chosen else []),
            Warnings(),
            _rungs(ladder),
            *_volume(ladder),
        ],
        json=lambda: _as_json(ladder),
        rows=lambda: _as_rows(ladder),
        warnings=warnings,
        missing=_missing(ladder),
        assumptions=_assumptions(ladder),
    )


def _short(count: float) -> str:
    """`2.35M`"""
    count = float(f"{count:.3g}")
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:,g}{letter}"
    return f"{count:g}"


def _assumptions(ladder: Ladder) -> list[Assumption]:
    problem, model = ladder.problem, ladder.models.own
    changes = problem.changes_per_month
    often = f"changing {_short(changes)}× a month" if changes else "never changing"
    queries = f"{_short(problem.queries_per_month)} a month, of {problem.question_tokens:,} tokens"
    queries += f" with answers of {problem.answer_tokens:,}"
    needs = "; ".join(meaning for need, meaning in NEEDS.items() if need in problem.needs)
    retrieval = f"{RETRIEVED_TOKENS:,} tokens a query; a change touches"
    retrieval += f" {numbers.percent(CHANGED_SHARE)} of the index; priced as {EMBEDDER}"
    price = model.offer.hourly
    gpus = f"{model.shape.name} on {model.offer.gpu.name}"
    gpus += "" if price is None else f" at {numbers.money(price, 'USD')} an hour"
    gpus += f", held day and night for {PEAK_TO_MEAN}× the mean load at"
    gpus += f" {latency(TARGETS.itl_s)} a token"
    tuned, new = (
        f"{_short(each.rung.first_training_tokens)} tokens"
        f" and {numbers.quantity(each.training_gpu_hours)} GPU-hours"
        for each in ladder.rungs[3:]
    )
    usual = f"at {numbers.percent(MFU)} MFU"
    how, run = usual, ladder.rungs[3].tuning
    if run:
        how = f"{'by LoRA' if run.work.frozen else 'every weight'} on {run.cluster.gpus:,} GPU"
        how += "s" * (run.cluster.gpus > 1)
    training = f"one run: {tuned} to fine-tune {how}; {usual}, {new} from scratch"
    training += ", which is Chinchilla's optimum and far less than open models get"
    setups = " and ".join(
        f"${cost:,.0f} for {_NAMES[name]}" for name, cost in ladder.assumed_setups.items()
    )
    return [
        Assumption("Knowledge", f"{_short(problem.knowledge_tokens)} tokens, {often}"),
        Assumption("Queries", queries, "--input-tokens, --output-tokens"),
        Assumption("Needs", needs or "right answers from the knowledge, and no more", "--need"),
        *([] if "private" in problem.needs else _api(ladder)),
        Assumption("Retrieval", retrieval),
        Assumption("Own GPUs", gpus, "--model, --gpu"),
        Assumption("Training", training),
        *[Assumption("Set-up", f"a saving must repay {setups}", "--setup")] * bool(setups),
    ]


def _missing(ladder: Ladder) -> list[str]:
    said = []
    if ladder.models.own.offer.hourly is None:
        said.append("GPUs have no price, and none is assumed: give --rate, or `rates`.")
    if not any(each.setup for each in ladder.rungs):
        said.append("Staff, data and a search index are not counted: give --setup, as in rag=20k.")
    if "provenance" in ladder.problem.needs:
        tokens = _short(pretraining_tokens(ladder.models.own))
        said.append(f"Training from scratch needs {tokens} tokens that you may use.")
    quality = "How good the answers are is not predicted: --documents and --questions measure it."
    if any(each.rung.retraining_tokens for each in ladder.working):
        quality += " Weights recall facts less reliably than a prompt does."
    return [*said, quality]


def _api(ladder: Ladder) -> list[Assumption]:
    hosted, problem = ladder.models.hosted, ladder.problem
    prompt, answer, cached = (
        small_money(1000 * cost, "USD")
        for cost in (hosted.cost(1000), hosted.cost(0, 1000), hosted.cost(1000, read=1000))
    )
    prices = f"{hosted.name}, {prompt} a million tokens in, {cached} cached and {answer} out"
    hits = cache_hit_share(problem.queries_per_month / MONTH_S, problem.changes_every_s)
    cache = f"it lasts {CACHE_LIFE_S // 60} minutes from its last use"
    cache += f", so {numbers.percent(hits)} of the queries find it"
    return [Assumption("API", prices, f"{PRICE_LIST}; --api-model"), Assumption("Cache", cache)]


def _as_json(ladder: Ladder) -> dict[str, Any]:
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


def _as_rows(ladder: Ladder) -> list[dict[str, Any]]:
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
        "training_method": priced.tuning and priced.tuning.work.method,
        "serving_gpus": priced.serving_gpus(queries),
        "up_front_cost": priced.up_front,
        "update_cost_per_month": priced.updates_per_month,
        "serving_cost_per_month": priced.serving_per_month(queries),
        "cost_per_month": priced.per_month(queries),
    }


def _name(priced: PricedRung) -> str:
    rung = priced.rung
    if rung.first_training_tokens and rung.context_tokens:
        return f"{_NAMES[rung.name]} with {'RAG' if rung.retrieves else 'full context'}"
    return _NAMES[rung.name]


def _lead(ladder: Ladder) -> list[str]:
    queries, chosen = ladder.problem.queries_per_month, ladder.recommended
    if chosen is None:
        return ["Drop a need, or split the knowledge into parts that fit the context window."]
    said, lowest, cheapest = [], ladder.working[0], ladder.cheapest(queries)
    least, cost = cheapest and cheapest.per_month(queries), chosen.per_month(queries)
    if lowest is not chosen and cost and (dearer := lowest.per_month(queries)):
        said.append(
            f"The lowest rung that can work, {_name(lowest)}, costs {_money(dearer)} a month."
        )
        said.append(_saving(ladder, chosen, dearer - cost))
    if cheapest and least and cost and least < _WORTH_SAYING * cost:
        said.append(f"At this volume, {_name(cheapest)} is cheaper: {_money(least)} a month.")
        if assumed := ladder.assumed_setups.get(cheapest.rung.name):
            said.append(
                f"That saves {_money((cost - least) * ladder.months)} in {ladder.months:.3g} "
                f"months, too little for the ${assumed:,.0f} assumed for setting it up."
            )
    return said


def _saving(ladder: Ladder, chosen: PricedRung, a_month: float) -> str:
    """A set-up that the user gave is in the costs already. An assumed one is not."""
    name = _name(chosen)
    said = f"{name[0].upper()}{name[1:]} saves {_money(a_month * ladder.months)}"
    said += f" in {ladder.months:.3g} months"
    if assumed := ladder.assumed_setups.get(chosen.rung.name):
        return f"{said}, more than the ${assumed:,.0f} assumed for setting it up."
    return f"{said}, after its set-up of {_money(chosen.setup)}." if chosen.setup else f"{said}."


def _figures(chosen: PricedRung, queries: float) -> list[Figure]:
    low, cost, high = (chosen.per_month(queries * times) for times in (0.5, 1, 2))
    ends = f"{between(low, high, _money)} at half to twice the queries" if low and high else ""
    gpus, hours = chosen.serving_gpus(queries), chosen.training_gpu_hours
    return [
        Figure("A month", _money(cost), ends),
        Figure("1,000 queries", small_money(cost and 1000 * cost / queries, "USD")),
        Figure(
            "Up front", _money(chosen.up_front), "" if chosen.setup else "set-up work not counted"
        ),
        *[Figure("GPUs to serve", numbers.quantity(gpus))] * bool(gpus),
        *[Figure("GPU-hours to train", numbers.quantity(hours))] * bool(hours),
    ]


def _rungs(ladder: Ladder) -> Section:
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
    header = ["rung", "", "up front", "updates", "queries", "a month"]
    share = f"1/{ladder.months:.3g}"
    said = f"A month's cost is its updates, its queries and {share} of the up-front cost."
    return Section("The five rungs", [said, Table(header, rows, notes, text_columns=2)])


def _volume(ladder: Ladder) -> list[Section]:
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
            said.append(f"Under {_short(at)} queries a month, {_name(crossing.below)} is cheapest.")
        said.append(f"From {_short(at)}, {_name(crossing.above)} is.")
        marks.append(Mark(at, 1000 * (crossing.above.per_month(at) or 0) / at, _short(at)))
    if not said and len(lines) > 1 and (cheapest := ladder.cheapest(ladder.volumes[0])):
        said.append(f"At every volume drawn, {_name(cheapest)} is cheapest.")
    # A fleet that serves ten queries would flatten every other line.
    tops = [1.5 * mark.y for mark in marks] + [10 * max(min(line.y) for line in lines)]
    chart = Chart(
        "The cost of 1,000 queries against the queries a month, for each rung that can work.",
        Axis("queries a month", _short, log=True),
        Axis(
            "cost of 1,000 queries",
            partial(small_money, currency="USD"),
            log=True,
            most=max(tops) if len(lines) > 1 else None,
        ),
        lines,
        marks,
    )
    return [Section("Cost against volume", [*[" ".join(said)] * bool(said), chart])]
