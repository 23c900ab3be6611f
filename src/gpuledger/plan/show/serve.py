"""The answer of `plan serve`."""

from functools import partial

from gpuledger.plan.serve.efficiencies import STEP_TIMES
from gpuledger.plan.serve.hardware import CPU, cautions
from gpuledger.plan.serve.plan import SPOT_EVERY_S, ServingPlan
from gpuledger.plan.serve.precisions import cache_precision
from gpuledger.plan.show import serve_data, serve_parts
from gpuledger.plan.show.serve_words import counted, latency, request_rate, small_money, two_digits
from gpuledger.render import numbers
from gpuledger.render.answer import Answer, Assumption, Figure, between


def answer(plan: ServingPlan, currency: str, warnings: list[str]) -> Answer:
    best = plan.fleets[0]
    headline = f"Serve {best.work.shape.name or 'it'} on {best.gpus:,} × {best.offer.gpu.name}"
    if best.cost_per_month is not None:
        headline += f", for {numbers.money(best.cost_per_month, currency)} a month"
    return Answer(
        "A serving fleet",
        f"{headline}.",
        serve_data.as_json(plan, currency),
        serve_data.as_rows(plan, currency),
        lead=_lead(plan),
        figures=_figures(plan, currency),
        parts=serve_parts.parts(plan, currency),
        assumptions=_assumptions(plan, currency),
        missing=_missing(plan),
        warnings=warnings + cautions(best.offer.gpu),
    )


def _lead(plan: ServingPlan) -> list[str]:
    best = plan.fleets[0]
    load = request_rate(best.peak_per_s) + (" in the busiest minute" * bool(plan.scalings))
    each = "" if best.offer.gpu is CPU else f" of {counted(best.tp, 'GPU')}"
    said = [
        f"That is {counted(best.replicas, 'replica')}{each}, for {load}. "
        f"A replica meets the targets up to {request_rate(best.capacity_per_s)}."
    ]
    if any(fleet.offer.gpu is CPU and fleet.works and fleet.gpus == 1 for fleet in plan.fleets[1:]):
        said.append("The load is light enough for one CPU server.")
    return said


def _figures(plan: ServingPlan, currency: str) -> list[Figure]:
    best, (faster, slower) = plan.fleets[0], plan.ends
    money, small = (partial(spell, currency=currency) for spell in (numbers.money, small_money))
    speeds = f"if steps take {between(*STEP_TIMES, '{:g}'.format)} times as long"
    if slower.works:
        gpus = f"{between(faster.gpus, slower.gpus, '{:,}'.format)} {speeds}"
    else:
        gpus = f"no number meets the targets if steps take {STEP_TIMES[1]:g} times as long"
    months = ""
    if slower.works and faster.cost_per_month and slower.cost_per_month:
        months = between(faster.cost_per_month, slower.cost_per_month, money)
    targets, energy = best.work.targets, best.kwh_per_million_tokens
    notes = ["in and out"]
    if generated := best.cost_per_million_output_tokens:
        notes.append(f"{small(generated)} on output alone")
    if energy:
        notes.append(f"{two_digits(energy)} kWh")
    return [
        Figure("Servers" if best.offer.gpu is CPU else "GPUs", f"{best.gpus:,}", gpus),
        Figure("First token", latency(best.ttft_s), note=f"target {latency(targets.ttft_s)}"),
        Figure("Each later token", latency(best.itl_s), note=f"target {latency(targets.itl_s)}"),
        Figure("A month", money(best.cost_per_month), months),
        Figure("A million tokens", small(best.cost_per_million_tokens), note="; ".join(notes)),
    ]


def _assumptions(plan: ServingPlan, currency: str) -> list[Assumption]:
    best = plan.fleets[0]
    work, traffic, lengths = best.work, best.work.traffic, best.work.traffic.lengths
    sizes = f"{lengths.input:,.0f} tokens in and {lengths.output:,.0f} out on average"
    sizes += f", {traffic.longest:,} at the longest"
    arrivals = request_rate(traffic.requests_per_s)
    arrivals += (
        " on average" if traffic.trace else ", steady and at random, so give the peak's rate"
    )
    formats = f"{work.precision} weights and a cache in {cache_precision(work.precision)}"
    parameters = f"{work.shape.total_parameters / 1e9:,.1f}B parameters"
    stated = [
        Assumption("Model", f"{parameters}, {formats}", "--precision"),
        Assumption("Traffic", arrivals, "--trace" if traffic.trace else "--requests"),
        Assumption("Lengths", sizes, "" if traffic.trace else "--longest"),
        Assumption("Targets", "for the means over requests, not percentiles", "--ttft, --itl"),
        Assumption("Prefix reuse", numbers.percent(lengths.reused_share), "--prefix-reuse"),
        Assumption("Engine", "vLLM, with no speculative decoding and no spare replica"),
        Assumption("Energy", "the GPUs at their rated power, without hosts and cooling"),
    ]
    if best.offer.hourly is not None:
        price = f"{numbers.money(best.offer.hourly, currency)} a GPU-hour, paid day and night"
        stated.append(Assumption("Price", price, best.offer.source))
    if plan.spot_hourly is not None:
        spot = f"{numbers.money(plan.spot_hourly, currency)} a GPU-hour"
        spot += f", with a cold start every {SPOT_EVERY_S // 3600} hours"
        stated.append(Assumption("Spot", spot, "--spot"))
    return stated


def _missing(plan: ServingPlan) -> list[str]:
    working, missing = [fleet for fleet in plan.fleets if fleet.works], []
    unpriced = [fleet.offer.gpu.name for fleet in working if fleet.offer.hourly is None]
    if len(unpriced) == len(working):
        ranked = " The fleets are ranked by power." * (len(working) > 1)
        return [
            f"No price is known, and none is assumed: give --gpu h100=2.50, or `rates`.{ranked}"
        ]
    if unpriced:
        missing.append(f"No price is known for {', '.join(unpriced)}: give --gpu MODEL=MONEY.")
    prices = [fleet.offer.hourly for fleet in working if fleet.offer.hourly is not None]
    if len(prices) > 1 and len(set(prices)) == 1:
        missing.append("One price for all GPUs favours the largest: give --gpu MODEL=MONEY.")
    if plan.spot_hourly is None:
        missing.append("Batch work on spot is not priced: give --spot.")
    return missing
