"""An explanation as a document: its causes, what to change, and the figures behind them."""

from dataclasses import asdict
from functools import partial
from typing import Any

from gpuledger.explain import charts
from gpuledger.explain.advice import milliseconds, operation_name, size_text
from gpuledger.explain.causes import Cause
from gpuledger.explain.explanation import Explanation
from gpuledger.explain.prediction import predicted_ms
from gpuledger.explain.profile import MEANINGS, Rank
from gpuledger.render.document import (
    Assumption,
    Blocks,
    Document,
    Facts,
    Headline,
    Item,
    Items,
    Row,
    Section,
    Segment,
    Table,
    Text,
    more_note,
)
from gpuledger.render.numbers import DASH, counted, fixed, hours, money, percent, points, quantity

_WORTH_AN_ACTION, _ALWAYS_SHOWN = 0.01, 0.05  # of all time
_MOST_ROWS, _MOST_ROWS_ON_PAGE, _MOST_ACTIONS = 5, 15, 4
_MFU_SOURCES = {
    "model": "the model's FLOPs in the profiled steps",
    "log": "the job's log, within its steps",
    "shapes": "the shapes in the trace",
    "counters": "the job's tensor activity",
}
_BASES = {
    "allocation": "the whole of job {}",
    "steps": "the time of job {} in steps, without its start, checkpoints and stalls",
}


def explain_document(found: Explanation, earlier: Explanation | None = None) -> Document:
    of_earlier = (
        [text for text in earlier.warnings if text not in found.warnings] if earlier else []
    )
    return Document(
        f"Where the time of job {found.job_id} goes" if found.job_id else "Where a run's time goes",
        partial(_blocks, found, earlier),
        lambda: _json(found) | ({"comparison": _json(earlier)} if earlier else {}),
        partial(_rows, found, earlier),
        [*found.warnings, *(f"In the earlier trace: {text}" for text in of_earlier)],
        subtitle="From profiler traces",
        missing=found.missing,
        assumptions=_assumptions(found),
    )


def _blocks(found: Explanation, earlier: Explanation | None, page: bool) -> Blocks:
    profile, most = found.profile, _MOST_ROWS_ON_PAGE if page else _MOST_ROWS
    yield _headline(found)
    yield Facts(_facts(found))
    unit = "" if found.rate is None or found.job_id else " Money is for a day of the whole run."
    rest = " What the math would take at peak speed is drawn as achieved." * bool(found.mfu)
    lead = " The chart adds the wait outside the GPU's events." * profile.has_much_outside
    caption = Text(f"Shares are of all ranks' time.{lead}{rest}{unit}", "note", page_only=True)
    drawn = [caption, charts.waterfall(found)] if page else []
    title = "From peak to achieved"
    yield Section(title, [*drawn, _cause_table(found)], bare=True, name="causes")
    yield Section("Beside the earlier trace", list(_compared(found, earlier))) if earlier else None
    if actions := _actions(found, None if page else _MOST_ACTIONS):
        yield Section("What to change", [Items(actions)])
    if page:
        step = profile.summaries[0].timeline.step
        yield Section(
            "The whole trace" if step is None else f"Step {step}", [charts.timeline(profile)]
        )
    ranks = [charts.map_of_ranks(profile)] if page else []
    yield Section("Ranks", [*ranks, _rank_table(found, 8 * (1 + page))], bare=True)
    if any(product.shape for product in found.hardware.products):
        yield Section("The costliest multiplications", [_product_table(found, most)], bare=True)
    if found.hardware.collectives:
        yield Section("Collectives", [_collective_table(found, most)], bare=True)


def _headline(found: Explanation) -> Headline:
    math = percent(found.profile.shares["math"])
    who = f"Job {found.job_id}" if found.job_id else "This run"
    text = f"{who} spends {math} of its GPU time in math kernels"
    text += f", and reaches {percent(found.mfu.value, 1)} MFU." if found.mfu else "."
    first, lost = found.by_loss[0]
    if lost < _WORTH_AN_ACTION:
        return Headline(text, ["No cause loses as much as 1% of the time."])
    what = f"{first.cause} ({MEANINGS[first.cause]})"
    if first.cause == "math":
        what = "math in FP32, TF32 or unaligned sizes"
    whole = "whole steps" if found.profile.has_much_outside else "the time"
    amounts = filter(None, [f"{percent(lost)} of {whole}", _amount(found, lost)])
    return Headline(text, [f"The largest loss is {what}: {', '.join(amounts)}."])


def _amount(found: Explanation, share: float) -> str:
    """What a share of the time is worth. Empty where neither a job nor a rate tells."""
    if found.rate is None:
        return f"{hours(share * found.gpu_hours)} GPU-hours" if found.job_id else ""
    if found.job_id:
        return money(found.cost(share), found.currency)
    return f"{money(found.cost_per_day(share), found.currency)} a day"


def _facts(found: Explanation) -> dict[str, str]:
    profile, slowest = found.profile, found.profile.late_ranks[:1]
    model = _gpu_model(found, profile.ranks[0]) if profile.gpu_name or found.hardware.gpu else None
    known = {
        "GPUs": f"{profile.gpus:,}" + (f" × {model}" if model else ""),
        "traced": counted(len(profile.ranks), "rank"),
        "span": milliseconds(profile.total_ms / len(profile.ranks)),
        "steps": profile.step_ms and f"{len(profile.steps)} × {milliseconds(profile.step_ms)}",
        "slowest": slowest[0].label if slowest else None,
    }
    return {name: value for name, value in known.items() if value}


def _gpu_model(found: Explanation, rank: Rank) -> str | None:
    """The catalog's name, unless the catalog only has a stand-in."""
    gpu, own = found.hardware.gpu, rank.summary.gpu_name
    return gpu.name if gpu and not (own and found.hardware.is_stand_in) else own


def _cause_table(found: Explanation) -> Table:
    causes = sorted(found.causes, key=lambda one: -one.share)
    columns = {"share": [percent(one.share, 1) for one in causes]}
    if found.profile.has_much_outside:
        columns["of steps"] = [
            percent(found.profile.of_steps(one.cause, one.share), 1) for one in causes
        ]
    if found.profile.step_ms:
        columns["ms a step"] = [
            fixed(found.profile.cause_step_ms(one.cause) or 0, 1) for one in causes
        ]
    expected = predicted_ms(found.prediction) if found.prediction else {}
    if found.job_id:
        whole = found.gpu_hours
        columns["GPU-hours"] = [hours(one.share * whole, whole) for one in causes]
    if found.rate is not None and found.job_id:
        columns["cost"] = [
            money(found.cost(one.share), found.currency, found.cost(1)) for one in causes
        ]
    elif found.rate is not None:
        columns["cost a day"] = [
            money(found.cause_per_day(one), found.currency, found.cost_per_day(1)) for one in causes
        ]
    header, rows = ["cause", *columns], []
    for one, cells in zip(causes, zip(*columns.values(), strict=True), strict=True):
        shown = list(cells) if one.measured else [DASH] * len(cells)
        if expected:
            shown.append(fixed(expected[one.cause], 1) if one.cause in expected else DASH)
        bar = [Segment(one.cause, one.share)]
        rows.append(Row([one.cause, *shown], bar, MEANINGS[one.cause]))
    notes = []
    if found.job_id:
        basis = _BASES[found.basis].format(found.job_id)
        notes.append(f"GPU-hours and costs are scaled from the profiled steps to {basis}.")
    if prediction := found.prediction:
        header.append("predicted ms")
        layout = prediction.layout._asdict()
        named = ", ".join(f"{key}={layout[key]}" for key in ("tp", "pp", "cp", "ep", "recompute"))
        notes.append(
            f"`plan train` predicts a step of {milliseconds(1000 * prediction.step_s)} and "
            f"{percent(prediction.mfu, 1)} MFU for {named}, with the best of the other settings."
        )
    return Table(header, rows, notes, tree=True)


def _actions(found: Explanation, most: int | None) -> list[Item]:
    """Past the first `most`, only large causes have one."""
    items: list[Item] = []
    for one, lost in found.by_loss:
        least = _ALWAYS_SHOWN if most and len(items) >= most else _WORTH_AN_ACTION
        if max(lost, one.gain_share) < least:
            continue
        gains = [f"{percent(one.gain_share)} of the time", _amount(found, one.gain_share)]
        gain = f"saves at most {', '.join(filter(None, gains))}"
        if found.mfu:
            gain += f"; MFU up to {percent(found.mfu_without(one), 1)}"
        items.append(Item(one.cause, f"{one.evidence} {one.action}", gain))
    return items


def _compared(found: Explanation, earlier: Explanation) -> Blocks:
    """A change of one cause moves every share, so the times of a step stand beside them."""
    now_ms, then_ms = found.profile.step_ms, earlier.profile.step_ms
    if now_ms and then_ms:
        change = f"{percent(abs(now_ms / then_ms - 1))} {'less' if now_ms < then_ms else 'more'}"
        yield f"A step takes {milliseconds(now_ms)} and took {milliseconds(then_ms)}: {change}."
    if found.mfu and earlier.mfu:
        yield f"MFU went from {percent(earlier.mfu.value, 1)} to {percent(found.mfu.value, 1)}."
    if (found.profile.gpus, found.profile.gpu_name) != (
        earlier.profile.gpus,
        earlier.profile.gpu_name,
    ):
        yield Text(f"The earlier run had other GPUs: {_facts(earlier)['GPUs']}.", "note")
    before, rows = {one.cause: one for one in earlier.causes}, []
    for one in sorted(found.causes, key=lambda one: -max(one.share, before[one.cause].share)):
        pair = (found, one), (earlier, before[one.cause])
        shares = [cause.share if cause.measured else None for _, cause in pair]
        cells = [DASH if share is None else percent(share, 1) for share in shares]
        cells.append(points(*shares))
        if now_ms and then_ms:
            cells += [
                fixed(own[0].profile.cause_step_ms(one.cause) or 0, 1) if own[1].measured else DASH
                for own in pair
            ]
        rows.append(Row([one.cause, *cells]))
    header = ["cause", "share", "earlier", "points", "ms a step", "earlier"]
    yield Table(header[: len(rows[0].cells)], rows)


def _rank_table(found: Explanation, most: int) -> Table:
    ranks = charts.shown_ranks(found.profile, most)
    rows = [
        Row([rank.label, *(fixed(ms, 1) for ms in (rank.summary.span_ms, *rank.time_ms.values()))])
        for rank in ranks
    ]
    more = more_note(len(found.profile.ranks) - len(ranks), "json")
    return Table(["ms", "span", *ranks[0].time_ms], rows, more)


def _product_table(found: Explanation, most: int) -> Table:
    products, rows = [one for one in found.hardware.products if one.shape], []
    for one in products[:most]:
        name = f"{one.operator} {one.shape}"
        precision = (one.precision or DASH) + ", unaligned" * (one.problem == "unaligned")
        speed = fixed(one.tflops, 1) if one.tflops else DASH
        of_peak = percent(one.share_of_peak) if one.share_of_peak else DASH
        rows.append(
            Row([name, precision, percent(one.ms / found.profile.total_ms, 1), speed, of_peak])
        )
    notes = more_note(len(products) - most, "json")
    if any(one.precision == "fp32" and one.share_of_peak for one in products[:most]):
        notes.append("FP32 is set against the peak of 16 bits.")
    header = ["multiplication", "precision", "share", "TFLOP/s", "of peak"]
    return Table(header, rows, notes, text_columns=2)


def _collective_table(found: Explanation, most: int) -> Table:
    collectives, profile, rows = found.hardware.collectives, found.profile, []
    for one in collectives[:most]:
        cells = [
            operation_name(one) + (f" of {one.group_size}" if one.group_size else ""),
            f"{round(one.count / len(profile.ranks)):,}",
            size_text(one.mean_bytes) if one.mean_bytes else DASH,
            percent(one.exposed_ms / profile.total_ms, 1),
            fixed(one.bus_gb_s, 1) if one.bus_gb_s else DASH,
            f"{percent(one.share_of_link)} of {quantity(round(one.link_gb_s or 0))}"
            if one.share_of_link
            else DASH,
        ]
        rows.append(Row(cells, detail=one.group))
    header = ["collective", "calls", "size", "exposed", "GB/s", "of its link"]
    return Table(header, rows, more_note(len(collectives) - most, "json"))


def _assumptions(found: Explanation) -> list[Assumption]:
    made, cluster = [], found.hardware.cluster
    if found.mfu:
        peak = f", against the {found.mfu.precision} peak" if found.mfu.precision else ""
        made.append(Assumption("MFU", f"from {_MFU_SOURCES[found.mfu.source]}{peak}"))
    links = {one.link for one in found.hardware.collectives if one.share_of_link}
    if cluster and links:
        text = (
            f"ranks fill nodes of {cluster.domain} in order, joined at {cluster.link_gb_s:g} GB/s"
        )
        made.append(Assumption("links", f"{text} each way"))
    if cluster and "network" in links:
        made.append(Assumption("network", f"{cluster.network_gbps:g} Gbit/s a GPU", "--network"))
    return made


def _cause_json(found: Explanation, cause: Cause) -> dict[str, Any]:
    expected = predicted_ms(found.prediction) if found.prediction else {}
    expected_ms = expected.get(cause.cause)

    def if_measured(figure: float | None) -> float | None:
        return figure if cause.measured else None

    return {
        "cause": cause.cause,
        "share": if_measured(cause.share),
        "measured": cause.measured,
        "gpu_hours": if_measured(cause.share * found.gpu_hours),
        "cost": if_measured(found.cost(cause.share)),
        "cost_per_day": if_measured(found.cause_per_day(cause)),
        "step_ms": if_measured(found.profile.cause_step_ms(cause.cause)),
        "predicted_step_ms": expected_ms,
        "predicted_share": expected_ms and expected_ms / sum(expected.values()),
        "gain_share": if_measured(cause.gain_share),
        "gain_cost": if_measured(found.cost(cause.gain_share)),
        "mfu_without": found.mfu_without(cause),
        "evidence": cause.evidence,
        "action": cause.action,
    }


def _rows(found: Explanation, earlier: Explanation | None) -> list[dict[str, Any]]:
    rows = [_cause_json(found, cause) for cause in found.causes]
    for before in _rows(earlier, None) if earlier else ():
        row = next(row for row in rows if row["cause"] == before["cause"])
        row["earlier_share"] = before["share"]
        row["earlier_step_ms"] = before["step_ms"]
    return rows


def _json(found: Explanation) -> dict[str, Any]:
    profile, hardware, prediction = found.profile, found.hardware, found.prediction
    return {
        "job_id": found.job_id,
        "gpu_count": profile.gpus,
        "steps": profile.steps,
        "step_ms": profile.step_ms,
        "basis": found.basis,
        "gpu_hours": found.gpu_hours,
        "cost": found.cost(1),
        "currency": found.currency,
        "mfu": found.mfu and found.mfu.value,
        "mfu_source": found.mfu and found.mfu.source,
        "mfu_precision": found.mfu and found.mfu.precision,
        "slowest_rank": next((rank.number for rank in profile.late_ranks), None),
        "causes": [_cause_json(found, cause) for cause in found.causes],
        "ranks": [
            {
                "rank": rank.number,
                "device": rank.summary.device,
                "file": rank.file,
                "gpu_model": _gpu_model(found, rank),
                "span_ms": rank.summary.span_ms,
                "time_ms": rank.time_ms,
                "cause_ms": rank.cause_ms,
                "waited_for_ms": rank.waited_for_ms,
            }
            for rank in profile.ranks
        ],
        "multiplications": [
            asdict(one) | {"share_of_peak": one.share_of_peak} for one in hardware.products
        ],
        "collectives": [
            asdict(one) | {"share_of_link": one.share_of_link} for one in hardware.collectives
        ],
        "prediction": prediction
        and {
            "step_ms": 1000 * prediction.step_s,
            "mfu": prediction.mfu,
            "layout": prediction.layout._asdict(),
        },
    }
