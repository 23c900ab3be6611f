"""The key figures, each with the words that say how far to trust it."""

from gpuledger.ledger import lines
from gpuledger.ledger.results import Figures
from gpuledger.records.caveats import CAPACITY
from gpuledger.render.document import Figure
from gpuledger.render.numbers import DASH, percent

FRONTIER_MFU = "34–55%"
LABELS = {
    "occupancy": "Occupancy",
    "activity": "Activity",
    "mfu": "MFU",
    "effective_compute": "Effective compute",
    "coverage": "Telemetry coverage",
    "mfu_coverage": "FLOP coverage",
}
CONVENTIONS = {
    "full": "full attention",
    "causal": "causal attention",
    "6n": "6N, no attention",
    "mixed": "mixed conventions",
    "unknown": "convention unknown",
}
_GRADES = {"counters": "estimated from counters, with any recomputation", "logged": "from logs"}


def is_estimate(figures: Figures) -> bool:
    """Whether effective compute carries measured ratios over to time that lacks them."""
    return any((figures.ratios.get(name) or 0) < 1 - 1e-9 for name in ("coverage", "mfu_coverage"))


def key_figures(figures: Figures, *, held_only: bool = False) -> list[Figure]:
    """Activity and MFU; with occupancy and effective compute if the figures have a capacity."""
    shown = [_activity(figures), _mfu(figures)]
    if held_only or lines.holds_only(figures):
        return shown
    return [_occupancy(figures), *shown, _effective_compute(figures)]


def in_brief(figures: Figures) -> str:
    """`occupancy 76% · activity 75% (95% coverage) · MFU 26% (83% coverage)`."""
    ratios = figures.ratios
    parts = [] if lines.holds_only(figures) else [f"occupancy {percent(ratios.get('occupancy'))}"]
    of_mfu = ["estimated from counters"] * (figures.evidence == "counters")
    of_mfu += [_other_peak(figures)] if _has_other_peak(figures) else []
    for label, name, coverage, notes in (
        ("activity", "activity", "coverage", []),
        ("MFU", "mfu", "mfu_coverage", of_mfu),
    ):
        if (covered := percent(ratios.get(coverage))) != "100%":
            notes = [*notes, f"{covered} coverage"]
        aside = f" ({', '.join(notes)})" if notes and ratios.get(name) is not None else ""
        parts.append(f"{label} {percent(ratios.get(name))}{aside}")
    return " · ".join(parts)


def cell(figures: Figures, name: str) -> str:
    """A ratio in a table. Pooled activity is starred."""
    if name == "occupancy" and figures.gpu_hours.get("unrecorded"):
        return percent(figures.ratios.get(name))
    if figures.gpu_hours.get("allocated") == 0 and figures.ratios.get(name) is None:
        return DASH
    if name == "occupancy" and lines.holds_only(figures):
        return DASH
    value = figures.ratios.get(name)
    pooled = name in ("activity", "mfu") and value is not None and lines.pooled(figures)
    return "*" * pooled + percent(value)


def _occupancy(figures: Figures) -> Figure:
    value = figures.ratios.get("occupancy")
    note = "of capacity was held by jobs"
    if figures.gpu_hours.get("capacity") is None:
        note = "needs a node listing"
    elif value is None:
        note = "needs a record of the GPUs that jobs held"
    elif lines.partly_recorded(figures):
        note = "of recorded capacity was held by jobs"
    return Figure(LABELS["occupancy"], percent(value), note=note, rests_on=(*CAPACITY, "allocated"))


def _activity(figures: Figures) -> Figure:
    value, coverage = figures.ratios.get("activity"), percent(figures.ratios.get("coverage"))
    note = f"of held time ran a kernel; {coverage} coverage"
    if value is None:
        note = "needs telemetry from GPUs that jobs held"
    return Figure(
        LABELS["activity"], percent(value), note=note, rests_on=("unmeasured", "idle", "active")
    )


def _mfu(figures: Figures) -> Figure:
    value, coverage = figures.ratios.get("mfu"), percent(figures.ratios.get("mfu_coverage"))
    if value is None:
        return Figure(LABELS["mfu"], percent(value), note="needs evidence of FLOPs")
    grade = _GRADES.get(figures.evidence or "", "from logs and counters")
    if names := [CONVENTIONS[name] for name in figures.flop_conventions]:
        grade += f" ({', '.join(names)})"
    if _has_other_peak(figures):
        grade += f", {_other_peak(figures)}"
    note, aside = f"{grade}; {coverage} coverage", _beside_frontier(figures)
    return Figure(LABELS["mfu"], percent(value), note=note, aside=aside, rests_on=("effective",))


def _beside_frontier(figures: Figures) -> str:
    """The published runs are of training, so nothing else is set beside them."""
    if (training := figures.ratios.get("mfu_training")) is None:
        return ""
    words = f"published frontier runs reach {FRONTIER_MFU}"
    words += " of the BF16 peak" * _has_other_peak(figures)
    is_all = percent(training) == percent(figures.ratios.get("mfu"))
    return words if is_all else f"training alone {percent(training)}; {words}"


def _has_other_peak(figures: Figures) -> bool:
    return any(name != "bf16" for name in figures.mfu_peaks)


def _other_peak(figures: Figures) -> str:
    *first, last = (name.upper() for name in figures.mfu_peaks)
    if first:
        return f"of each job's own peak, {', '.join(first)} or {last}"
    return f"of the {last} peak"


def _effective_compute(figures: Figures) -> Figure:
    value, label = figures.ratios.get("effective_compute"), LABELS["effective_compute"]
    if value is None:
        return Figure(label, percent(value), note="needs all three figures before it")
    occupancy, activity, mfu_active = (
        percent(figures.ratios.get(name)) for name in ("occupancy", "activity", "mfu_active")
    )
    product = f"{occupancy} × {activity} × {mfu_active} MFU while active"
    if is_estimate(figures):
        return Figure(label, f"≈{percent(value)}", note=f"an estimate: {product}")
    return Figure(label, percent(value), note=product)
