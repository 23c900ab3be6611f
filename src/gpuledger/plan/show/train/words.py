"""Layouts and lengths of time, in words."""

from gpuledger.plan.train.predict import Prediction
from gpuledger.render import dates, rounded

_RECOMPUTED = {
    "none": "nothing",
    "selective": "attention",
    "selective_op": "cheap operators",
    "partial_layers": "half the layers",
    "full": "every layer",
}
_SHARDED = ("", "the optimizer sharded (ZeRO-1)", "gradients sharded (ZeRO-2)", "FSDP (ZeRO-3)")


def short_layout(prediction: Prediction) -> str:
    """`dp32 tp4 pp8×5`"""
    x = prediction.layout
    sizes = {"dp": x.dp(prediction.cluster.gpus), "tp": x.tp, "cp": x.cp, "ep": x.ep, "pp": x.pp}
    text = " ".join(f"{name}{size}" for name, size in sizes.items() if size > 1) or "one GPU"
    return text + (f"×{x.vpp}" if x.pp > 1 and x.vpp > 1 else "")


def layout(prediction: Prediction) -> str:
    x, dp = prediction.layout, prediction.layout.dp(prediction.cluster.gpus)
    sizes = {"data": dp, "tensor": x.tp, "context": x.cp, "expert": x.ep, "pipeline": x.pp}
    parts = [f"{name} parallel {size:,}" for name, size in sizes.items() if size > 1]
    if x.pp > 1 and x.vpp > 1:
        parts[-1] += f" in {x.vpp} interleaved chunks"
    parts += [_SHARDED[x.zero]] * (x.zero > 0 and dp * x.cp > 1)
    parts += [f"micro-batch {x.micro_batch}", f"recomputing {_RECOMPUTED[x.recompute]}"]
    return ", ".join([*parts, x.precision])


def days(count: float) -> str:
    return f"{rounded.count(count)} days" if count >= 2 else span(count * 86_400)


def days_range(low: float, high: float) -> str:
    return (
        f"{rounded.ends((low, high))} days" if low >= 2 else f"{days(low)} to {span(high * 86_400)}"
    )


def span(seconds: float) -> str:
    if seconds >= 10 * 86_400:
        return days(seconds / 86_400)
    if seconds < 10:
        return f"{seconds:.2g} s"
    return dates.duration(round(seconds / 60) * 60 if seconds >= 300 else seconds)


def energy(kwh: float | None) -> str:
    if kwh is None:
        return rounded.count(kwh)
    unit, size = ("GWh", 1e6) if kwh >= 1e6 else ("MWh", 1e3) if kwh >= 1e3 else ("kWh", 1)
    return f"{rounded.count(kwh / size)} {unit}"
