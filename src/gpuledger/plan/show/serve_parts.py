"""The tables, charts and listings of `plan serve`."""

import numpy as np
import yaml

from gpuledger.plan.serve.autoscale import MISSED_GOAL, Policy, needed_replicas
from gpuledger.plan.serve.fleet import Fleet, obstacle
from gpuledger.plan.serve.plan import ServingPlan
from gpuledger.plan.serve.traffic import PEAK_S
from gpuledger.plan.show.serve_words import counted, latency, small_money, two_digits
from gpuledger.render import numbers
from gpuledger.render.answer import Axis, Chart, Line, Mark, Part
from gpuledger.render.tables import Row, Table

_MOST_POINTS = 400


def parts(plan: ServingPlan, currency: str) -> list[Part]:
    scaling = [_scaling(plan, currency)] if plan.scalings else []
    return [_hardware(plan, currency), _load(plan), _levers(plan, currency), *scaling, _setup(plan)]


def _hardware(plan: ServingPlan, currency: str) -> Part:
    rows = [
        Row(
            [
                fleet.offer.gpu.name,
                f"{fleet.replicas:,} × {fleet.tp}",
                latency(fleet.ttft_s),
                latency(fleet.itl_s),
                numbers.money(fleet.cost_per_month, currency, 1000),
                small_money(fleet.cost_per_million_tokens, currency),
                two_digits(kwh) if (kwh := fleet.kwh_per_million_tokens) else numbers.UNKNOWN,
            ]
        )
        for fleet in plan.fleets
        if fleet.works
    ]
    notes = [
        "A fleet is replicas × the GPUs of each. The last two columns are for a million tokens."
    ]
    notes += [
        f"Not {fleet.offer.gpu.name}: {f'even on {fleet.tp}, ' * (fleet.tp > 1)}{obstacle(fleet)}."
        for fleet in plan.fleets
        if not fleet.works
    ]
    header = ["", "fleet", "first token", "a token", "a month", "cost", "kWh"]
    return Part("The smallest fleet of each kind", tables=[Table(header, rows, notes)])


def _load(plan: ServingPlan) -> Part:
    best, target_ms = plan.fleets[0], 1000 * plan.fleets[0].work.targets.itl_s
    most_per_s = min(1.3 * best.capacity_per_s, float(best.curve.requests_per_s[-1]))
    per_s = np.linspace(0, most_per_s, 60).tolist()

    def itl_ms(fleet: Fleet) -> list[float]:
        """Beyond a full cache there is no steady state, so the line leaves the chart."""
        curve = fleet.curve
        ms = np.interp(per_s, curve.requests_per_s, 1000 * curve.itl_s, right=100 * target_ms)
        return [*map(float, ms)]

    middle, (low, high) = itl_ms(best), map(itl_ms, plan.ends)
    lines = [Line("each later token", per_s, middle, (low, high))]
    most_ms = min(1.5 * target_ms, 2 * middle[-1])
    if target_ms <= most_ms:
        lines.append(Line("target", [0, most_per_s], [target_ms] * 2, dashed=True))
    chart = Chart(
        "The time for each token against the requests that one replica takes.",
        Axis("requests a second, on one replica"),
        Axis("milliseconds a token", most=most_ms),
        lines,
        [Mark(best.peak_per_s / best.replicas, 1000 * best.itl_s, "planned")],
    )
    return Part(
        "Latency against load", [f"As its load grows, a replica first reaches {best.limit}."], chart
    )


def _levers(plan: ServingPlan, currency: str) -> Part:
    rows = []
    for lever in plan.levers:
        cells = ["misses the targets", numbers.DASH, numbers.DASH]
        if lever.requests_per_s_per_gpu and lever.relative_cost is not None:
            cells = [
                two_digits(lever.requests_per_s_per_gpu),
                small_money(lever.cost_per_million_tokens, currency),
                f"{lever.relative_cost:,.2f}×",
            ]
        rows.append(Row([lever.change, *cells]))
    header = ["", "requests/s a GPU", "a million tokens", "cost"]
    notes = ["Fewer bits and smaller models change the answers too, which is not priced."]
    said = f"One change at a time, on {plan.fleets[0].offer.gpu.name} replicas that are kept full "
    said += "and have the tensor parallelism that then carries most."
    return Part("What each lever is worth", [said], tables=[Table(header, rows, notes)])


def _scaling(plan: ServingPlan, currency: str) -> Part:
    offer, rows = plan.fleets[0].offer, []
    for outcome in plan.scalings:
        paid, idle = (
            numbers.quantity(hours)
            if offer.hourly is None
            else numbers.money(offer.cost(hours), currency)
            for hours in (outcome.gpu_hours, outcome.idle_gpu_hours)
        )
        name = _policy(outcome.policy) + " *" * (outcome.policy == plan.policy)
        missed = numbers.percent(outcome.missed_share, 1)
        rows.append(Row([name, paid, idle, missed, f"{outcome.cold_starts:,}"]))
    paid = "GPU-hours" if offer.hourly is None else "cost"
    header = ["replicas", paid, "of it idle", "requests late", "cold starts"]
    goal = numbers.percent(MISSED_GOAL)
    notes = [f"* In the manifest: the cheapest with at most {goal} late, or else the nearest."]
    said = (
        f"A cold start takes {numbers.quantity(plan.delays.cold_start_s, 's')} (--cold-start), "
        f"and the cooldown is {numbers.quantity(plan.delays.cooldown_s, 's')} (--cooldown). "
        "A request is late if it comes while the replicas hold more than the targets allow."
    )
    return Part("Autoscaling on the trace", [said], _replicas(plan), [Table(header, rows, notes)])


def _policy(policy: Policy) -> str:
    if policy.load is None:
        return f"fixed at {policy.most:,}"
    return f"{policy.least:,}–{policy.most:,}, aiming at {numbers.percent(policy.load)} load"


def _replicas(plan: ServingPlan) -> Chart:
    outcome = next(each for each in plan.scalings if each.policy == plan.policy)
    step_s = PEAK_S * (1 + len(outcome.ready) * outcome.tick_s // (PEAK_S * _MOST_POINTS))
    needed = needed_replicas(plan.fleets[0], step_s)
    needed = needed[: max(len(needed) - 1, 2)]  # the last step is cut short
    every = 1 + len(outcome.ready) // _MOST_POINTS
    ticks = range(0, len(outcome.ready), every)
    return Chart(
        "The replicas that are ready, and those that the load needs, over the trace.",
        Axis("minutes"),
        Axis("replicas"),
        [
            Line("ready", [tick * outcome.tick_s / 60 for tick in ticks], outcome.ready[::every]),
            Line(
                "needed", ((np.arange(len(needed)) + 0.5) * step_s / 60).tolist(), needed.tolist()
            ),
        ],
    )


def _setup(plan: ServingPlan) -> Part:
    best, name = plan.fleets[0], plan.manifest["metadata"]["name"]
    said = [
        f"Run the command in each replica of a Deployment named {name}, and set serverAddress "
        "in the KEDA manifest to your Prometheus."
    ]
    if '"$MODEL"' in plan.command[0]:
        stored = "bf16" if "--quantization fp8" in plan.command else best.work.precision
        said.append(f"MODEL is the folder or Hugging Face id of a checkpoint in {stored}.")
    if best.tp > 8:
        said.append(f"A replica of {counted(best.tp, 'GPU')} spans nodes, which must be joined.")
    manifest = yaml.safe_dump(plan.manifest, sort_keys=False, width=1000)
    return Part("To run it", said, listings=[" \\\n  ".join(plan.command), manifest])
