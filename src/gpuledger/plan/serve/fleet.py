"""The hardware on offer, the load that a replica carries, and the fleets that meet the targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpuledger.catalog import Catalog, Gpu
from gpuledger.catalog.gpus import unbranded
from gpuledger.catalog.models import ModelShape
from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.parsing import quantities
from gpuledger.parsing.durations import HOUR_S, YEAR_S
from gpuledger.plan.names import nearest_gpu, with_named_memory
from gpuledger.plan.prices import Prices, configured
from gpuledger.plan.serve import speed
from gpuledger.plan.serve.replica import NODE_GPUS, Replica, place, splits_heads, unknown_figures
from gpuledger.plan.serve.speed import Efficiencies, shipped_calibration
from gpuledger.plan.serve.traffic import Targets, Traffic

# Round figures for 32 cores with matrix instructions. No run checks them.
CPU = Gpu("CPU", "CPU", {"bf16": 4.0}, memory_gb=128, bandwidth_gb_s=150, power_w=250)
_USUAL = ("L4", "L40S", "A100 SXM 80GB", "H100 SXM", "H200 SXM", "B200", "CPU")
_CURE = "docs/gpus.md lists the GPUs, and says how to describe another under `gpus`."

_MOST_RUNNING = 1024
_POINTS = 400

_MONTH_HOURS = YEAR_S / HOUR_S / 12


def variants(name: str, catalog: Catalog) -> tuple[list[Gpu], list[str]]:
    """The GPUs that a name may mean, smallest first, and a warning if they stand in for it."""
    if name.strip().lower() == "cpu":
        return [CPU], []
    gpu, unlisted = nearest_gpu(catalog, name)
    if gpu is None:
        raise InputError(f"the GPU {name!r} is not known", _CURE)
    parts = _parts(gpu, catalog)
    return [with_named_memory(part, name) for part in parts] if unlisted else parts, unlisted


def _parts(gpu: Gpu, catalog: Catalog) -> list[Gpu]:
    if not unknown_figures(gpu):
        same = (
            each
            for each in catalog
            if gpu.assumed and each.family == gpu.family
            if (each.form, each.memory_gb) == (gpu.form, gpu.memory_gb)
        )
        return [next(same, gpu)]
    family = [
        each
        for each in catalog
        if each.family == gpu.family
        and gpu.form in (None, each.form)
        and gpu.memory_gb in (None, each.memory_gb)
        and not unknown_figures(each)
        and unbranded(gpu.name) not in {unbranded(listed.name) for listed in catalog}
    ]
    if not family:
        lacking = " and ".join(unknown_figures(gpu))
        raise InputError(f"the catalog lacks the {lacking} of {gpu.name}", _CURE)
    boards = [each for each in family if each.form == "SXM"] or family
    return sorted(boards, key=lambda each: each.memory_gb or 0)


def accuracy_warnings(gpu: Gpu) -> list[str]:
    """Where measured runs do not bear out the predictions for this GPU."""
    if gpu is CPU:
        figures = f"{gpu.peak_tflops['bf16']:g} TFLOP/s, and {gpu.memory_gb:g} GB"
        figures += f" at {gpu.bandwidth_gb_s:g} GB/s"
        return [f"No measured run checks the CPU server, which is taken to have {figures}."]
    if gpu.vendor == "AMD":
        return [
            "The only measured runs on AMD GPUs, with vLLM of 2024, were far slower than "
            "predicted; see docs/plan-serve.md."
        ]
    if gpu.generation not in shipped_calibration().generations:
        return [f"No measured run checks the generation of {gpu.name}; it is scaled from others."]
    return []


@dataclass(frozen=True)
class Offer:
    """A GPU with the price of an hour, which is None unless the user gave one."""

    gpu: Gpu
    hourly: float | None = None
    source: str = ""
    spot_hourly: float | None = None

    def cost(self, gpu_hours: float) -> float | None:
        return None if self.hourly is None else gpu_hours * self.hourly


def read_offers(names: Sequence[str], config: Config) -> tuple[list[Offer], list[str]]:
    """The offers and warnings. Each name is `h100` or `h100=2.50`; given none, the usual GPUs.

    Those without a price take the configuration's.
    """
    offers, warnings = {}, []
    for text in names or _USUAL:
        name, priced, price = text.partition("=")
        (*_, gpu), unlisted = variants(name, config.catalog())
        # A rate for any GPU is not a CPU server's.
        rates, notes = (Prices(), []) if gpu is CPU else configured(config, gpu.name)
        terms = rates.first_priced("on_demand", "reserved", "owned")
        hourly, source = rates.middle(terms), rates.sources.get(terms, "")
        if priced:
            hourly = quantities.hourly_price(price, f"--gpu {name}=", config.currency)
            source, notes = "--gpu", []
        offers[gpu.name] = Offer(gpu, hourly, source, rates.middle("spot"))
        warnings += unlisted + notes
    return list(offers.values()), list(dict.fromkeys(warnings))


@dataclass(frozen=True)
class LoadCurve:
    """A replica from idle to a full cache. Every array rises with the load."""

    in_flight: np.ndarray
    requests_per_s: np.ndarray
    ttft_s: np.ndarray
    itl_s: np.ndarray
    prompt_s: float  # of one request, alone

    def capacity_per_s(self, targets: Targets) -> float:
        """The most requests a second within the targets; zero if a lone request misses them."""
        limits = (
            np.interp(target_s, latency_s, self.requests_per_s)
            for target_s, latency_s in ((targets.ttft_s, self.ttft_s), (targets.itl_s, self.itl_s))
        )
        return float(min(limits))

    def at(self, values: np.ndarray, requests_per_s: float) -> float:
        return float(np.interp(requests_per_s, self.requests_per_s, values))

    @property
    def prompt_share(self) -> float:
        """The share of a busy replica's time that goes on prompts."""
        return min(self.prompt_s * float(self.requests_per_s[-1]), 1)


def efficiencies(replica: Replica) -> Efficiencies:
    return shipped_calibration().of(replica.generation, replica.engine)


def most_running(replica: Replica, held_tokens: float) -> int:
    """The requests that can run at once, if each holds this many tokens of the cache."""
    return int(np.clip(replica.room(held_tokens), 1, _MOST_RUNNING))


def continuous(replica: Replica, traffic: Traffic, held_tokens: float | None = None) -> LoadCurve:
    """Requests join and leave the batch at every step. Each keeps `held_tokens` of the cache."""
    can, lengths = efficiencies(replica), traffic.lengths
    # Random arrivals put the mean two standard deviations under what the cache holds.
    most = (np.sqrt(most_running(replica, held_tokens or lengths.held) + 1) - 1) ** 2
    in_flight = np.append(0, np.geomspace(most / 1e5, most, _POINTS))
    service = speed.open_loop(replica, can, lengths, in_flight)
    rising = (service.output_tokens_per_s / lengths.output, service.ttft_s, service.itl_s)
    per_s, ttft_s, itl_s = np.maximum.accumulate(rising, axis=1)
    return LoadCurve(in_flight, per_s, ttft_s, itl_s, float(speed.prompt_s(replica, can, lengths)))


def static(replica: Replica, traffic: Traffic) -> LoadCurve:
    """What is waiting forms a batch, which runs until its longest answer ends."""
    can, lengths = efficiencies(replica), traffic.lengths
    in_flight = np.append(0, np.geomspace(1e-3, most_running(replica, lengths.held), _POINTS))
    batch = np.maximum(in_flight, 1)
    prompts_s, itl_s = speed.static_steps_s(replica, can, lengths, batch)
    wave_s = prompts_s + traffic.longest_answer(batch) * itl_s
    ttft_s = can.request_ms / 1000 + np.minimum(in_flight, 1) * wave_s / 2 + prompts_s
    per_s = np.maximum.accumulate(in_flight / wave_s)
    return LoadCurve(in_flight, per_s, ttft_s, itl_s, float(prompts_s[0]))


@dataclass(frozen=True)
class Workload:
    shape: ModelShape
    precision: str
    traffic: Traffic
    targets: Targets


@dataclass(frozen=True)
class Fleet:
    """Equal replicas, enough for the busiest minute."""

    work: Workload
    offer: Offer
    tp: int
    replica: Replica
    curve: LoadCurve

    @cached_property
    def capacity_per_s(self) -> float:
        """Of one replica, within the targets."""
        return self.curve.capacity_per_s(self.work.targets)

    @cached_property
    def peak_per_s(self) -> float:
        return self.work.traffic.peak_per_s(self.curve.prompt_share)

    @property
    def fits(self) -> bool:
        return bool(self.replica.room(self.work.traffic.longest) >= 1)

    @property
    def works(self) -> bool:
        return self.fits and self.capacity_per_s > 0

    @property
    def replicas(self) -> int:
        return math.ceil(self.peak_per_s / self.capacity_per_s)

    @property
    def gpus(self) -> int:
        return self.replicas * self.tp

    @property
    def ttft_s(self) -> float:
        return self.curve.at(self.curve.ttft_s, self.peak_per_s / self.replicas)

    @property
    def itl_s(self) -> float:
        return self.curve.at(self.curve.itl_s, self.peak_per_s / self.replicas)

    @property
    def limit(self) -> str:
        """What a replica runs into first."""
        curve, targets = self.curve, self.work.targets
        if curve.at(curve.itl_s, self.capacity_per_s) >= 0.999 * targets.itl_s:
            return "the target for each token"
        if curve.at(curve.ttft_s, self.capacity_per_s) >= 0.999 * targets.ttft_s:
            return "the target for the first token"
        return "the number of requests that it can hold"

    @property
    def cost_per_month(self) -> float | None:
        return self.offer.cost(self.gpus * _MONTH_HOURS)

    @property
    def cost_per_million_tokens(self) -> float | None:
        lengths = self.work.traffic.lengths
        return self.offer.cost(self._gpu_hours_per_million(lengths.input + lengths.output))

    @property
    def cost_per_million_output_tokens(self) -> float | None:
        return self.offer.cost(self._gpu_hours_per_million(self.work.traffic.lengths.output))

    @property
    def kwh_per_million_tokens(self) -> float | None:
        """At the GPUs' rating, without their hosts and cooling."""
        lengths, watts = self.work.traffic.lengths, self.offer.gpu.power_w
        return watts and watts / 1000 * self._gpu_hours_per_million(lengths.input + lengths.output)

    def at_step_time(self, factor: float) -> "Fleet":
        replica = replace(self.replica, step_time=factor)
        return replace(self, replica=replica, curve=continuous(replica, self.work.traffic))

    def _gpu_hours_per_million(self, tokens_a_request: float) -> float:
        return self.gpus * 1e6 / (tokens_a_request * self.work.traffic.requests_per_s * HOUR_S)


def layouts(work: Workload, offer: Offer) -> list[Fleet]:
    """A fleet for each tensor-parallel size that splits the heads; across nodes only if need be."""
    fleets: list[Fleet] = []
    for tp in (1,) if offer.gpu is CPU else (1, 2, 4, 8, 16):
        if not splits_heads(work.shape, tp):
            continue
        if tp <= NODE_GPUS or not any(fleet.fits for fleet in fleets):
            replica = place(work.shape, offer.gpu, tp, work.precision)
            fleets.append(Fleet(work, offer, tp, replica, continuous(replica, work.traffic)))
    return fleets


def _best_layout(work: Workload, offer: Offer) -> Fleet:
    """With the fewest GPUs. If none works, the one that comes nearest."""
    fleets = layouts(work, offer)
    if working := [fleet for fleet in fleets if fleet.works]:
        return min(working, key=lambda fleet: (fleet.gpus, fleet.tp / fleet.capacity_per_s))
    return min(reversed(fleets), key=_shortfall)


def search(work: Workload, offers: Sequence[Offer]) -> list[Fleet]:
    """A fleet for each offer: by cost, then those with no price by power, then those that fail."""
    fleets = sorted((_best_layout(work, offer) for offer in offers), key=_rank)
    if not (best := fleets[0]).works:
        cure = "Try --precision fp8 or int4, a smaller model, or another --gpu."
        if best.fits:
            cure = f"Loosen --ttft or --itl. {cure}"
        where = f"{best.tp} × {best.offer.gpu.name}"
        raise InputError(f"no fleet can serve this: on {where}, {obstacle(best)}", cure)
    return fleets


def obstacle(fleet: Fleet) -> str:
    """Why a fleet does not work."""
    if fleet.replica.free_bytes <= 0:
        return "the weights do not fit"
    if not fleet.fits:
        return f"the cache cannot hold a request of {fleet.work.traffic.longest:,} tokens"
    if fleet.curve.itl_s[0] >= fleet.work.targets.itl_s:
        return f"a lone request takes {1000 * fleet.curve.itl_s[0]:,.1f} ms a token"
    return f"a lone request waits {1000 * fleet.curve.ttft_s[0]:,.0f} ms for its first token"


def _shortfall(fleet: Fleet) -> float:
    curve, targets = fleet.curve, fleet.work.targets
    late = max(curve.ttft_s[0] / targets.ttft_s, curve.itl_s[0] / targets.itl_s)
    return float(late) if fleet.fits else math.inf


def _rank(fleet: Fleet) -> tuple[float, ...]:
    if not fleet.works:
        return 2, _shortfall(fleet), -fleet.replica.free_bytes
    energy, cost = fleet.kwh_per_million_tokens or math.inf, fleet.cost_per_month
    return (1, energy) if cost is None else (0, cost, energy)
