"""The made-up cluster's bill from its cloud, as a FOCUS export."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from gpuledger.demo.cloud.plan import END_S, Pod, digest
from gpuledger.demo.cluster import WEEK_START
from gpuledger.parsing.durations import HOUR_S

# Money per GPU-hour on demand and, on average, on spot.
PRICES = {"h100": (6.90, 2.80), "a100": (2.75, 1.10)}
_HEADER = (
    "BilledCost,EffectiveCost,BillingCurrency,ChargeCategory,ChargePeriodStart,ChargePeriodEnd,"
    "ProviderName,ServiceCategory,PricingCategory,ResourceId,ChargeDescription,SkuId\n"
)


def focus_text(pods: Sequence[Pod]) -> str:
    """A row for each hour of each instance, and of a bucket."""
    rows = [row for pod in pods for row in _instance_rows(pod)]
    for hour_s in range(0, END_S, HOUR_S):
        rows.append(_row(hour_s, 1.25, "Storage,Standard,checkpoints,Object storage,storage"))
    return _HEADER + "".join(rows)


def _instance_rows(pod: Pod) -> Iterator[str]:
    instance, (start_s, end_s) = pod.job.instance, pod.node_span_s
    on_demand, spot = PRICES[instance.gpu_name]
    category, terms = ("Dynamic", "Spot") if pod.spot else ("Standard", "On Demand")
    what = f"Compute,{category},{pod.instance_id},{terms} Linux {instance.name} Instance Hour"
    what += f",{instance.name}"
    for hour_s in range(start_s // HOUR_S * HOUR_S, end_s, HOUR_S):
        swing = 0.9 + 0.2 * int(digest(instance.name, hour_s // (6 * HOUR_S))[:2], 16) / 255
        hours = (min(end_s, hour_s + HOUR_S) - max(start_s, hour_s)) / HOUR_S
        yield _row(hour_s, instance.gpus * hours * (spot * swing if pod.spot else on_demand), what)


def _row(hour_s: int, cost: float, what: str) -> str:
    start, end = (WEEK_START + timedelta(seconds=s) for s in (hour_s, hour_s + HOUR_S))
    period = f"{start:%Y-%m-%dT%H:%M:%SZ},{end:%Y-%m-%dT%H:%M:%SZ}"
    return f"{cost:.6f},{cost:.6f},USD,Usage,{period},Demo cloud,{what}\n"
