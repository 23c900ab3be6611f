"""What `plan train` shows: the plan in words and tables, and what it takes for granted."""

import numpy as np

from gpuledger.parsing.durations import DAY_S
from gpuledger.plan.train import data
from gpuledger.plan.train.layout import Trainer
from gpuledger.plan.train.memory import state_gb
from gpuledger.plan.train.plan import Item, Outcome, Plan, speed_range, time_range
from gpuledger.plan.train.request import JobComparison, Request, Result
from gpuledger.plan.train.search import Prediction
from gpuledger.render import dates, numbers, rounded
from gpuledger.render.document import (
    Assumption,
    Axis,
    Blocks,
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
from gpuledger.render.numbers import between, percent

_RECOMPUTED = {
    "none": "nothing",
    "selective": "attention",
    "selective_op": "cheap operators",
    "partial_layers": "half the layers",
    "full": "every layer",
}
_ADAPTERS = {"lora": "LoRA", "qlora": "QLoRA"}
_SHARDED = ("", "the optimizer sharded (ZeRO-1)", "gradients sharded (ZeRO-2)", "FSDP (ZeRO-3)")

_STEP = {
    "math": "math",
    "memory_bound": "memory",
    "communication": "network",
    "bubble": "bubble",
    "recomputation": "redo",
}

# `job` gives the MFU over all of a job's time, which is lower.
_MEASURED_WHEN = {"logged": "during its steps", "counters": "while its GPUs were active"}
_EVIDENCE = {
    "logged": "The job's speed is from its log, within steps: start-up and stalls are left out.",
    "counters": "The job's speed is from tensor counters while active. They count recomputation "
    "too, so it leans high.",
}

_KERNELS = {
    "fused": "the newest: fused, with flash attention and overlapped communication",
    "flash2": "flash attention 2, with little fusion",
    "flash1": "the first flash attention",
    "unfused": "no flash attention, and little overlap",
}


def document(result: Result) -> Document:
    return Document(
        title="Training plan",
        blocks=lambda page: _blocks(result),
        json=lambda: data.as_json(result),
        rows=lambda: data.as_rows(result),
        warnings=result.warnings,
        missing=_missing(result.plan),
        assumptions=_assumptions(result),
    )


def _blocks(result: Result) -> Blocks:
    plan, currency, jobs = result.plan, result.currency, result.comparisons
    if plan is None:
        return [Headline(_stand_ins_verdict(jobs)), Warnings(), _stand_ins_section(jobs)]
    verdicts = (_job_verdict(job, plan.best.rate, currency) for job in jobs)
    headline, *lead = *verdicts, *_sentences(plan, currency)
    return [
        Headline(headline, lead),
        Figures(_figures(plan, currency)),
        Warnings(),
        *map(_job_section, jobs),
        _layouts(plan, currency),
        _step_section(plan, currency),
        _memory(plan),
        _failures(plan, currency),
        *_scaling(plan, currency),
        _whole_bill(result.bill, currency) if result.bill else None,
    ]


def _sentences(plan: Plan, currency: str) -> list[str]:
    best, each = plan.best, plan.best.prediction
    cost = "" if best.cost is None else f" and {rounded.money(best.cost, currency)}"
    name = each.work.shape.name or "this model"
    adapters = _ADAPTERS.get(each.work.method)
    task = f"fine-tune {name} by {adapters}" if adapters else f"train {name}"
    said = [
        f"Allow {_days(best.days)}{cost} to {task} on "
        f"{rounded.count(best.tokens)} tokens, with {each.cluster.gpus:,} × "
        f"{each.cluster.gpu.name}.",
        f"Use {_long_layout(each)}. Each GPU then does "
        f"{rounded.count(each.tokens_per_s_per_gpu)} tokens/s.",
    ]
    if ordinary := plan.without_dualpipe:
        said.append(
            f"If your trainer has no DualPipe: {_days(ordinary.days)}, "
            f"with {short_layout(ordinary.prediction)}."
        )
    return said + [
        f"In {other.prediction.layout.precision}, if the model trains well in it: "
        f"{_days(other.days)}."
        for other in plan.narrower
        if other.days < best.days
    ]


def _figures(plan: Plan, currency: str) -> list[Figure]:
    best, each, costs = plan.best, plan.best.prediction, plan.cost_range()
    time = _days_range(*plan.time_range(best.days))
    cost = rounded.ends(costs, currency) if costs else ""
    if plan.fixed_days:
        time, cost = f"for {rounded.ends(speed_range(best.tokens, plan.work))} tokens", ""
    lost = f"{percent(best.recovery.lost_share, 1)} goes on failures and checkpoints"
    mfu = between(*speed_range(each.mfu, plan.work), percent)
    point, of_what = percent(best.point_share, 1), "of the time"
    if best.cost is not None:
        point, of_what = rounded.money(best.point_cost, currency), f"{point} of the run"
    hours = f"{rounded.count(best.gpu_hours)} GPU-hours"
    if not plan.fixed_days:
        hours += f" ({rounded.ends(plan.time_range(best.gpu_hours))})"
    hfu = f"HFU {percent(each.hfu)}; frontier runs have 34–55%"
    if (precision := each.layout.precision) not in ("bf16", "fp16"):
        hfu = f"of the {precision.upper()} peak; {hfu} of the BF16 peak"
    return [
        Figure("Time", _days(best.days), time, lost),
        Figure("Cost", rounded.money(best.cost, currency), cost, hours),
        Figure("MFU", percent(each.mfu), mfu, hfu),
        Figure("Energy", _energy(best.energy_kwh), note="the GPUs alone, at their rated power"),
        Figure("A point of MFU", point, note=of_what),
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


def _layouts(plan: Plan, currency: str) -> Section:
    rows = []
    for number, outcome in enumerate(plan.layouts + plan.narrower, start=1):
        each, x = outcome.prediction, outcome.prediction.layout
        narrow = f" {x.precision}" * (number > len(plan.layouts))
        name = f"{number} {short_layout(each)}{narrow}"
        cells = [name, x.recompute, str(x.zero), str(x.micro_batch), percent(each.mfu)]
        cells += [f"{each.memory_gib:,.0f}", rounded.count(outcome.days)]
        rows.append(Row([*cells, rounded.money(outcome.cost, currency)]))
    header = ["layout", "recompute", "ZeRO", "micro", "MFU", "GiB", "days", "cost"]
    notes = ["Layouts within a few percent are a tie: try them."] * (len(plan.layouts) > 1)
    if any("×" in short_layout(each.prediction) for each in plan.layouts + plan.narrower):
        notes.append("pp8×5 is a pipeline of 8 stages, each in 5 interleaved chunks.")
    if any(each.prediction.layout.schedule == "dualpipe" for each in plan.layouts + plan.narrower):
        notes.append("dual: the DualPipe schedule, which hides the experts' traffic.")
    notes += ["MFU is of each precision's own peak."] * bool(plan.narrower)
    return Section("The fastest layouts that fit", [Table(header, rows, notes, 2)])


def _step_section(plan: Plan, currency: str) -> Section:
    rows = []
    for number, outcome in enumerate(plan.layouts + plan.narrower, start=1):
        each = outcome.prediction
        shares = [percent(each.seconds[name] / each.step_s) for name in _STEP]
        point = rounded.money(outcome.point_cost, currency)
        worth = percent(outcome.point_share, 1) if outcome.cost is None else point
        ends = [percent(each.hfu), _energy(outcome.energy_kwh), worth]
        rows.append(Row([str(number), _length(each.step_s), *shares, *ends]))
    best = plan.best.prediction
    exposed = sorted(best.communication_s.items(), key=lambda item: -item[1])
    kinds = ", ".join(f"{k} {percent(s / best.step_s, 1)}" for k, s in exposed if s)
    notes = [
        "memory: memory-bound work; network: communication that is not hidden; redo: "
        "recomputation; point: what one more point of MFU saves.",
        *[f"The first layout's network time: {kinds}."] * bool(kinds),
    ]
    header = ["", "step", *_STEP.values(), "HFU", "energy", "point"]
    return Section("Where a step's time goes", [Table(header, rows, notes)])


def _memory(plan: Plan) -> Section:
    best = plan.best.prediction
    whole = state_gb(best.work)
    parts = ", ".join(f"{name} {gib:,.1f}" for name, gib in best.memory_parts_gib.items())
    state = ", ".join(f"{name} {rounded.count(gb)} GB" for name, gb in whole.items())
    gradients = "16-bit" if best.work.trainer.plain else "float32"
    sentences = [
        f"{best.memory_gib:,.1f} of {best.cluster.memory_gib:g} GiB on the fullest GPU: {parts}.",
        f"Before sharding, with {gradients} gradients and Adam: {state}.",
    ]
    return Section("Memory", sentences)


def _failures(plan: Plan, currency: str) -> Section:
    best = plan.best
    ways = {"synchronous saves": best, "asynchronous saves": plan.asynchronous}
    ways |= {"on demand": plan.on_demand} if plan.on_demand.rate != best.rate else {}
    ways |= {"on spot": plan.spot} if plan.spot else {}
    rows = [_failure_row(name, outcome, currency) for name, outcome in ways.items()]
    sentences = [
        f"Expect a failure every {_length(best.recovery.between_failures_s)}, "
        f"{numbers.quantity(float(f'{best.failures:.2g}'))} in all.",
        "On spot, the run would hardly ever reach a checkpoint."
        if plan.spot is None
        else f"Spot is cheaper below {percent(plan.spot_break_even_share)} of the on-demand price.",
    ]
    header = ["", "save every", "pausing", "time lost", "days", "cost"]
    return Section("Failures", [*sentences, _interval_chart(plan), Table(header, rows)])


def _scaling(plan: Plan, currency: str) -> list[Section]:
    if len(plan.scaling) < 2:
        return []
    gpus, days = [o.prediction.cluster.gpus for o in plan.scaling], [o.days for o in plan.scaling]
    low, high = zip(*(time_range(each, plan.work) for each in days), strict=True)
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
                short_layout(each.prediction),
                rounded.count(each.prediction.work.tokens_per_step),
                percent(each.prediction.mfu),
                rounded.count(each.days),
                rounded.money(each.cost, currency),
            ]
        )
        for count, each in zip(gpus, plan.scaling, strict=True)
    ]
    table = Table(["GPUs", "layout", "tokens a step", "MFU", "days", "cost"], rows, text_columns=2)
    return [Section("On fewer or more GPUs", [chart, table])]


def _whole_bill(items: list[Item], currency: str) -> Section:
    names = {"experiments": "experiments, failed runs"}
    rows = []
    for item in items:
        cost = rounded.ends(item.cost, currency) if item.cost else numbers.UNKNOWN
        rows.append(Row([names.get(item.name, item.name), item.basis, cost]))
    notes = ["--cost staff=2M puts your own figure in an item's place."]
    return Section("The whole bill", [Table(["", "basis", "cost"], rows, notes, 2)])


def _failure_row(name: str, outcome: Outcome, currency: str) -> Row:
    recovery = outcome.recovery
    times = [_length(recovery.interval_s), _length(recovery.checkpoints.pause_s)]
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
        marks.append(Mark(best_s / 60, recovery.lost_share, _length(best_s)))
    most = min(4 * plan.best.recovery.lost_share, 1)
    return Chart(
        "The share of time lost against the time between checkpoints.",
        Axis("minutes between checkpoints", rounded.count, log=True),
        Axis("time lost", lambda share: percent(share, 1), most=most),
        lines,
        marks,
        page_only=True,
    )


def _job_verdict(comparison: JobComparison, rate: float | None, currency: str) -> str:
    ran = f"Job {comparison.job.job_id} ran at {percent(comparison.mfu)} MFU"
    ran += f" {_MEASURED_WHEN[comparison.job.evidence]}"
    best = percent(comparison.best.mfu)
    if comparison.within_error:
        return f"Keep the layout. {ran}, and the best layout's {best} is no clear gain."
    saved = f"{rounded.count(comparison.saved_gpu_hours)} GPU-hours"
    if rate is not None:
        saved += f" ({rounded.money(rate * comparison.saved_gpu_hours, currency)})"
    gain = f"{comparison.speedup:.1f}× as fast: {saved} less"
    return f"Change the layout. {ran}. The best layout reaches {best}, {gain}."


def _job_section(comparison: JobComparison) -> Section:
    hours, best = comparison.job.gpu_hours, comparison.best
    measured = ("measured", comparison.tokens_per_s_per_gpu, comparison.mfu, hours)
    predicted = ("best layout", best.tokens_per_s_per_gpu, best.mfu, hours / comparison.speedup)
    rows = [
        Row([name, rounded.count(speed), percent(mfu, 1), rounded.count(taken)])
        for name, speed, mfu, taken in (measured, predicted)
    ]
    table = Table(
        ["", "tokens/s a GPU", "MFU", "GPU-hours"], rows, [_EVIDENCE[comparison.job.evidence]]
    )
    return Section(f"Job {comparison.job.job_id}", [table])


def _stand_ins_verdict(comparisons: list[JobComparison]) -> str:
    ran, best = [each.mfu for each in comparisons], [each.best.mfu for each in comparisons]
    job = comparisons[0].job
    return (
        f"Job {job.job_id} ran at {between(min(ran), max(ran), percent)} MFU "
        f"{_MEASURED_WHEN[job.evidence]}. Its model is not known, but dense models can reach "
        f"{between(min(best), max(best), percent)} on its GPUs."
    )


def _stand_ins_section(comparisons: list[JobComparison]) -> Section:
    rows = []
    for each in comparisons:
        names = str(each.best.work.shape.name), short_layout(each.best)
        speedup = between(*speed_range(each.speedup, each.best.work), "{:.1f}".format) + "×"
        rows.append(Row([*names, percent(each.mfu), percent(each.best.mfu), speedup]))
    header = ["if it is", "best layout", "measured MFU", "best MFU", "as fast"]
    table = Table(header, rows, [_EVIDENCE[comparisons[0].job.evidence]], text_columns=2)
    return Section("Against dense models that fit", [table])


def _assumptions(result: Result) -> list[Assumption]:
    request, plan = result.request, result.plan
    best = plan.best.prediction if plan else result.comparisons[0].best
    low, high = (percent(abs(end - 1)) for end in speed_range(1, best.work))
    kind = "expert" if best.work.shape.experts > 1 else "dense"
    spread = (
        f"about 8 in 10 published runs of {kind} models were from {low} slower to {high} faster"
    )
    spread += " than predicted"
    return [
        *(_of_run(request, plan, result.currency) if plan else []),
        *_of_step(request, best),
        *(_of_failures(request, plan) if plan else []),
        Assumption("Range", spread),
    ]


def _source(request: Request, name: str, option: str) -> str:
    origin = "default" if getattr(request, name) is None else request.sources.get(name)
    return f"{origin}; {option}" if origin else option


def _of_run(request: Request, plan: Plan, currency: str) -> list[Assumption]:
    best, shape = plan.best, plan.best.prediction.work.shape
    model = f"{rounded.count(shape.total_parameters)} parameters"
    model += f", {rounded.count(shape.active_parameters)} active" * (shape.experts > 1)
    model += f", {shape.layers} layers of width {shape.hidden:,}"
    each = rounded.count(best.tokens / shape.active_parameters)
    tokens = rounded.count(best.tokens) + f", {each} a parameter" * (not plan.work.frozen)
    tokens_source = "--days" if plan.fixed_days else _source(request, "tokens", "--tokens")
    stated = [
        Assumption("Model", model, _source(request, "shape", "--model")),
        Assumption("Tokens", tokens, tokens_source),
    ]
    if plan.work.frozen:
        adapters = f"rank {plan.work.rank} on every projection"
        adapters += " but the routed experts'" * (shape.experts > 1)
        adapters += f", {rounded.count(plan.work.trained_parameters)} parameters"
        stated.append(Assumption("Adapters", adapters, _source(request, "rank", "--rank")))
    if best.rate is not None:
        price = f"{numbers.money(best.rate, currency)} a GPU-hour"
        source = "--on-demand" if request.rate is None else _source(request, "rate", "--rate")
        stated.append(Assumption("Price", price, source))
    return stated


def _of_step(request: Request, best: Prediction) -> list[Assumption]:
    work, cluster = best.work, best.cluster
    batch = f"{work.global_batch:,} sequences, {rounded.count(work.tokens_per_step)} tokens"
    logged = request.tokens_per_step and not request.batch
    wires = f"{cluster.link_gb_s:g} GB/s each way among {cluster.domain} GPUs"
    wires += f", and {cluster.network_gbps:g} Gbit/s a GPU beyond them"
    stated = [
        Assumption("Sequence", f"{work.seq:,} tokens", _source(request, "seq", "--seq")),
        Assumption(
            "Batch", batch, "the job's; --batch" if logged else _source(request, "batch", "--batch")
        ),
        Assumption("Network", wires, "--gpus-per-node, --network"),
        Assumption("Kernels", _KERNELS[work.kernels], _source(request, "kernels", "--kernels")),
        Assumption("Trainer", _trainer(work.trainer), "--trainer"),
    ]
    return stated + [Assumption("Experts", "all get as many tokens")] * (work.shape.experts > 1)


def _trainer(trainer: Trainer) -> str:
    if not trainer.plain:
        return "tuned, as Megatron, torchtitan and torchtune are"
    fused = ["norms"] * trainer.fused_norm + ["softmax"] * trainer.fused_softmax
    return "plain PyTorch, with its own loss" + f" and fused {' and '.join(fused)}" * bool(fused)


def _of_failures(request: Request, plan: Plan) -> list[Assumption]:
    recovery, seen = plan.best.recovery, request.failures
    rate = "at the rate of Llama 3, which had 419 in 54 days on 16,384 GPUs"
    if request.between_failures_s:
        rate = f"every {_length(request.between_failures_s)}"
    elif seen and seen.node_s_between:
        node_days = rounded.count(seen.node_s / DAY_S)
        rate = f"as measured: {seen.failures:,} jobs lost a node in {node_days} node-days"
    elif seen:
        rate += f"; the records' {seen.failures} node failures are too few to give one"
    saves = f"{_length(recovery.checkpoints.pause_s)} to write one"
    saves += f", {_length(recovery.restart_s)} to restart"
    spot = f"interrupted every {_length(request.spot_between_s)}, and there again at once"
    return [
        Assumption("Failures", rate, "--fails-every"),
        Assumption("Checkpoints", saves, "--checkpoint-time, --restart"),
        Assumption("Spot", spot, "--interrupted-every"),
    ]


def short_layout(prediction: Prediction) -> str:
    """A layout as a table shows it: `dp32 tp4 pp8×5`."""
    x = prediction.layout
    sizes = {"dp": x.dp(prediction.cluster.gpus), "tp": x.tp, "cp": x.cp, "ep": x.ep, "pp": x.pp}
    text = " ".join(f"{name}{size}" for name, size in sizes.items() if size > 1) or "one GPU"
    if x.schedule == "dualpipe":
        return f"{text} dual"
    return text + (f"×{x.vpp}" if x.pp > 1 and x.vpp > 1 else "")


def _long_layout(prediction: Prediction) -> str:
    x, dp = prediction.layout, prediction.layout.dp(prediction.cluster.gpus)
    sizes = {"data": dp, "tensor": x.tp, "context": x.cp, "expert": x.ep, "pipeline": x.pp}
    parts = [f"{name} parallel {size:,}" for name, size in sizes.items() if size > 1]
    if x.schedule == "dualpipe":
        parts[-1] += " on the DualPipe schedule"
    elif x.pp > 1 and x.vpp > 1:
        parts[-1] += f" in {x.vpp} interleaved chunks"
    parts += ["sequence parallelism"] * (x.tp > 1 and x.sp)
    parts += [_SHARDED[x.zero]] * (x.zero > 0 and dp * x.cp > 1)
    parts += [f"micro-batch {x.micro_batch}", f"recomputing {_RECOMPUTED[x.recompute]}"]
    return ", ".join([*parts, x.precision])


def _days(count: float) -> str:
    return f"{rounded.count(count)} days" if count >= 2 else _length(count * DAY_S)


def _days_range(low: float, high: float) -> str:
    if low >= 2:
        return f"{rounded.ends((low, high))} days"
    return f"{_days(low)} to {_length(high * DAY_S)}"


def _length(seconds: float) -> str:
    if seconds >= 10 * DAY_S:
        return _days(seconds / DAY_S)
    if seconds < 10:
        return f"{seconds:.2g} s"
    return dates.duration(round(seconds / 60) * 60 if seconds >= 300 else seconds)


def _energy(kwh: float | None) -> str:
    if kwh is None:
        return rounded.count(kwh)
    unit, size = ("GWh", 1e6) if kwh >= 1e6 else ("MWh", 1e3) if kwh >= 1e3 else ("kWh", 1)
    return f"{rounded.count(kwh / size)} {unit}"
