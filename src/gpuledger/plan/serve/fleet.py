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
from gpuledger.plan.serve import speed, split
from gpuledger.plan.serve.replica import Replica, linked_gpus, place, splits_heads, unknown_figures
from gpuledger.plan.serve.speed import Efficiencies, shipped_calibration
from gpuledger.plan.serve.traffic import Targets, Traffic

# Round figures for 32 cores with matrix instructions. No run checks them.
CPU = Gpu("CPU", "CPU", {"bf16": 4.0}, memory_gb=128, bandwidth_gb_s=150, power_w=250)
_USUAL = ("L4", "L40S", "A100 SXM 80GB", "H100 SXM", "H200 SXM", "B200", "CPU")
_CURE = "docs/gpus.md lists the GPUs, and says how to describe another under `gpus`."

_TENSOR_SIZES = (1, 2, 4, 8, 16)
_EXPERT_SIZES = (2, 4, 8, 16, 32, 64)
_MOST_RUNNING = 1024  # of a scheduler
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
            "Measured runs on AMD GPUs were slower than predicted, and those with vLLM of 2024 far "
            "slower; see docs/plan-serve.md."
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

    @property
    def spreads_experts(self) -> bool:
        """Whether DeepEP's kernels, which take tokens to experts on other nodes, run on it."""
        return self.gpu.generation in ("Hopper", "Blackwell") and bool(self.gpu.link_gb_s)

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
    prompt_s: float  # of the replica's time, for one request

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
    return int(np.clip(replica.room(held_tokens), 1, _MOST_RUNNING * replica.schedulers))


def continuous(replica: Replica, traffic: Traffic, held_tokens: float | None = None) -> LoadCurve:
    """Requests join and leave the batch at every step. Each keeps `held_tokens` of the cache."""
    can, lengths = efficiencies(replica), traffic.lengths
    in_flight = _loads(replica, held_tokens or lengths.held)
    return _curve(speed.open_loop(replica, can, lengths, in_flight), replica, lengths)


def _loads(replica: Replica, held_tokens: float) -> np.ndarray:
    # Random arrivals put the mean two standard deviations under what the cache holds.
    most = (np.sqrt(most_running(replica, held_tokens) + 1) - 1) ** 2
    return np.append([0], np.geomspace(most / 1e5, most, _POINTS))


def _curve(service: speed.Service, reader: Replica, lengths: speed.Lengths) -> LoadCurve:
    rising = (service.output_tokens_per_s / lengths.output, service.ttft_s, service.itl_s)
    per_s, ttft_s, itl_s = np.maximum.accumulate(rising, axis=1)
    prompt_s = speed.prompt_s(reader, efficiencies(reader), lengths) / reader.schedulers
    itl_s = itl_s * (lengths.output > 1)  # an embedding has no later token to wait for
    return LoadCurve(service.running, per_s, ttft_s, itl_s, float(prompt_s))


def decoding_capacity_per_s(replica: Replica, work: "Workload") -> float:
    """The requests that a replica answers within the target, if others read their prompts."""
    lengths = work.traffic.lengths
    others = _loads(replica, lengths.held)
    itl_s = speed.token_s(replica, efficiencies(replica), lengths, others + 1)
    return float(np.interp(work.targets.itl_s, itl_s, others / (lengths.output * itl_s)))


def static(replica: Replica, traffic: Traffic) -> LoadCurve:
    """What is waiting forms a batch, which runs until its longest answer ends."""
    can, lengths = efficiencies(replica), traffic.lengths
    in_flight = np.append([0], np.geomspace(1e-3, most_running(replica, lengths.held), _POINTS))
    batch = np.maximum(in_flight, 1)
    prompts_s, itl_s = speed.static_steps_s(replica, can, lengths, batch)
    wave_s = prompts_s + traffic.longest_answer(batch) * itl_s
    ttft_s = can.request_ms / 1000 + np.minimum(in_flight, 1) * wave_s / 2 + prompts_s
    per_s = np.maximum.accumulate(in_flight / wave_s)
    return LoadCurve(in_flight, per_s, ttft_s, itl_s * (lengths.output > 1), float(prompts_s[0]))


@dataclass(frozen=True)
class Workload:
    shape: ModelShape
    precision: str
    traffic: Traffic
    targets: Targets


@dataclass(frozen=True)
class Fleet:
    """Equal replicas, enough for the busiest minute.

    With `prefill`, each is a group of those servers and of `decoders` like `replica`.
    """

    work: Workload
    offer: Offer
    tp: int  # the GPUs of a replica
    replica: Replica
    prefill: split.Pool | None = None
    decoders: int = 1

    @property
    def design(self) -> str:
        return "split" if self.prefill else "expert" if self.replica.schedulers > 1 else "tensor"

    @cached_property
    def curve(self) -> LoadCurve:
        return self.curve_holding(self.work.traffic.lengths.held)

    def curve_holding(self, held_tokens: float) -> LoadCurve:
        """If each request keeps this much of the cache."""
        if not self.prefill:
            return continuous(self.replica, self.work.traffic, held_tokens)
        lengths, decode = self.work.traffic.lengths, split.Pool(self.replica, self.decoders)
        others = self.decoders * _loads(self.replica, held_tokens)
        service = split.open_loop(self.prefill, decode, efficiencies(self.replica), lengths, others)
        curve = _curve(service, self.prefill.replica, lengths)
        share = 1 - self.decoders * self.replica.gpus / self.tp
        return replace(curve, prompt_s=share / float(curve.requests_per_s[-1]))

    @cached_property
    def capacity_per_s(self) -> float:
        """Of one replica, within the targets."""
        return self.curve.capacity_per_s(self.work.targets)

    @cached_property
    def peak_per_s(self) -> float:
        return self.work.traffic.peak_per_s(self.curve.prompt_share)

    @property
    def fits(self) -> bool:
        return self.replica.holds(self.work.traffic.longest)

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
        prefill = self.prefill
        if prefill:
            prefill = replace(prefill, replica=replace(prefill.replica, step_time=factor))
        return replace(self, replica=replace(self.replica, step_time=factor), prefill=prefill)

    def _gpu_hours_per_million(self, tokens_a_request: float) -> float:
        return self.gpus * 1e6 / (tokens_a_request * self.work.traffic.requests_per_s * HOUR_S)


def layouts(work: Workload, offer: Offer) -> list[Fleet]:
    """A fleet for each size of replica that both reads and writes.

    Tensor parallelism crosses the network only if need be. Expert parallelism gives each GPU whole
    experts, and its own requests.
    """
    shape, gpu, linked = work.shape, offer.gpu, linked_gpus(offer.gpu)
    fleets: list[Fleet] = []
    for tp in (1,) if gpu is CPU else _TENSOR_SIZES:
        if splits_heads(shape, tp) and (tp <= linked or not any(one.fits for one in fleets)):
            fleets.append(Fleet(work, offer, tp, place(shape, gpu, tp, work.precision)))
    for gpus in () if gpu is CPU else _EXPERT_SIZES:
        if not shape.experts % gpus and (gpus <= linked or offer.spreads_experts):
            replica = place(shape, gpu, gpus, work.precision, attention_dp=True)
            fleets.append(Fleet(work, offer, gpus, replica))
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
