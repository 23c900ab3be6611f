"""GPU counts in Slurm's two notations: TRES (`gres/gpu:h100=8`) and GRES (`gpu:h100:8(S:0)`)."""

import re
from collections import Counter
from dataclasses import dataclass, field

from gpuledger.catalog import mig_gpus, mig_share
from gpuledger.parsing.accelerators import looks_like_a_gpu
from gpuledger.records.hostlist import expand_ranges

_COUNT = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([KM]?)"
_TRES = re.compile(rf"(?:^|,)gres/(gpu|shard|mps)(?::([^=,]+))?={_COUNT}(?=,|$)")
_GRES_ITEM = re.compile(r"((?:[^,()])+)(?:\(([^()]*)\))?")
_ANY_TRES = re.compile(r"(?:^|,)gres/([^=,:]+)(?::[^=,]+)?=0*[1-9]")
# Beside gres/gpu these describe the same cards.
_OF_A_GPU = re.compile(r"(?i)mem|ram|util|mode|freq|power|excl")
_FACTORS = {"": 1, "K": 1024, "M": 1024**2}
_OLD_GPU_ID = "7696487"  # what some releases before 20.11 print for "gpu" in AllocGRES


@dataclass
class Resources:
    """The GPUs, by model, and the shares of GPUs that a job holds or a node offers."""

    typed: Counter[str] = field(default_factory=Counter)
    untyped: float = 0  # GPUs beyond the typed ones
    shards: float | None = None
    mps: float | None = None
    indices: list[str] = field(default_factory=list)
    unread: set[str] = field(default_factory=set)  # others that look like GPUs

    @property
    def units(self) -> float:
        """What Slurm counts as GPUs: a MIG slice is one."""
        return self.untyped + sum(self.typed.values())

    @property
    def weighed_gpus(self) -> float:
        return self.untyped + sum(n * (mig_share(kind) or 1) for kind, n in self.typed.items())

    @property
    def slices(self) -> dict[str, int]:
        return {kind: n for kind, n in self.typed.items() if mig_share(kind)}

    @property
    def physical_gpus(self) -> float:
        slices = self.slices
        return self.units - sum(slices.values()) + (mig_gpus(slices) if slices else 0)

    @property
    def model(self) -> str | None:
        return " + ".join(sorted(self.typed)) or None


def parse_tres(text: str) -> Resources:
    """The resources in a text such as `cpu=8,gres/gpu=2`. An untyped entry is the total."""
    totals: dict[str, float] = {}
    typed: dict[str, Counter[str]] = {"gpu": Counter(), "shard": Counter(), "mps": Counter()}
    for name, kind, number, suffix in _TRES.findall(text):
        count = round(float(number) * _FACTORS[suffix])
        if not kind:
            totals[name] = count
        elif count:
            typed[name][kind] = count
    shards, mps = (totals.get(name, typed[name].total()) or None for name in ("shard", "mps"))
    untyped = max(totals.get("gpu", 0) - typed["gpu"].total(), 0)
    found = Resources(typed["gpu"], untyped, shards, mps)
    found.unread = _unread(_ANY_TRES.findall(text), found)
    return found


def parse_gres(text: str) -> Resources:
    """The resources in a text such as `gpu:h100:8(IDX:0-7),shard:4`."""
    found, others = Resources(), []
    for item, detail in _GRES_ITEM.findall(text.replace(":(null)", "")):
        name, *parts = item.strip().split(":")
        if "no_consume" in parts:
            parts.remove("no_consume")
        number = re.fullmatch(_COUNT, parts[-1]) if parts else None
        count = round(float(number[1]) * _FACTORS[number[2]]) if number else 1
        if not number and (old := re.match(r"CNT:([0-9]{1,9})", detail)):
            count = int(old[1])
        kind = ":".join(parts[:-1] if number else parts)
        if name == "shard":
            found.shards = (found.shards or 0) + count
        elif name == "mps":
            found.mps = (found.mps or 0) + count
        elif name in ("gpu", _OLD_GPU_ID) and count:
            indices = _indices(detail)
            found.indices += indices
            if not number and indices:  # gpu(IDX:0-1), before 20.02
                count = len(indices)
            if kind:
                found.typed[kind] += count
            else:
                found.untyped += count
        elif count:
            others.append(name)
    found.unread = _unread(others, found)
    return found


def _unread(names: list[str], beside: Resources) -> set[str]:
    counted = beside.units or beside.shards or beside.mps
    return {
        f"gres/{name}"
        for name in names
        if name != "gpu" and looks_like_a_gpu(name) and not (counted and _OF_A_GPU.search(name))
    }


def _indices(detail: str) -> tuple[str, ...]:
    try:
        return expand_ranges(detail[4:]) if detail.startswith("IDX:") else ()
    except ValueError:  # IDX:N/A
        return ()
