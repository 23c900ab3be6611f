"""The keys of gpuledger.yaml."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, available_timezones

from gpuledger.catalog import Catalog, Gpu
from gpuledger.config.billing import Billing, Budget, refuse_double_contracts, refuse_hidden_prices
from gpuledger.config.collect import Sources
from gpuledger.config.dashboard import Dashboard
from gpuledger.config.departments import Members, check_departments
from gpuledger.config.findings import Thresholds
from gpuledger.config.notify import Alerts, Digest, Notify
from gpuledger.config.rates import Electricity, Money, Rate, check_costs
from gpuledger.config.reclaim import Reclaim
from gpuledger.config.rules import Rule
from gpuledger.config.section import (
    DAYS,
    ONE_OR_MANY,
    Convert,
    Keys,
    Limits,
    Names,
    Section,
    Share,
    problem,
    suggest,
)
from gpuledger.config.server import Server
from gpuledger.config.service import Service
from gpuledger.config.serving import Serving

Positive = Annotated[float, Limits(gt=0)]


@dataclass(frozen=True)
class Location:
    """The file of a configuration, and the line on which each of its values stands."""

    file: Path | None = None
    lines: Mapping[Keys, int] = field(default_factory=dict)


class Training(Section):
    logs: Names = field(default_factory=list)
    """Globs of the log files that `collect` follows. `**` matches folders at any depth."""
    convention: Literal["full", "causal", "6n"] = "full"
    """How attention is counted in FLOPs: `full` counts all of it, `causal` half, and `6n` none.
    Logged FLOPs are converted to this convention where the model's shape and sequence length are
    known."""


class GpuEntry(Section):
    """A new GPU or, under a name that the catalog knows, the figures to change."""

    name: Annotated[str, Limits(pattern=r"\w")]
    """The model's name. If the catalog knows it, the entry changes only the figures that it gives,
    and only for that variant: `H100` does not change `H100 SXM`."""
    family: str | None = None
    """The family that the model belongs to, such as `H100`. A new model is its own family by
    default."""
    driver_names: list[str] = field(default_factory=list)
    """More names that mean this model: the driver's, Kubernetes' product label or Slurm's GRES
    type."""
    peak_tflops: dict[Literal["tf32", "fp16", "bf16", "fp8", "int8", "fp4"], Positive] = field(
        default_factory=dict
    )
    """The dense peak in TFLOP/s at each precision."""
    memory_gb: Positive | None = None
    """The GPU's memory in GB."""
    bandwidth_gb_s: Positive | None = None
    """Its memory bandwidth in GB/s."""
    power_w: Positive | None = None
    """Its rated power in watts."""
    resting_w: Positive | None = None
    """The watts that it draws when it is idle with a program loaded."""
    tensor_clock_mhz: Positive | None = None
    """The SM clock in MHz at which its peak is defined."""
    link_gb_s: Positive | None = None
    """The bandwidth of its NVLink or Infinity Fabric in GB/s, in each direction."""

    def to_gpu(self) -> Gpu:
        base = Catalog().find(self.name) or Gpu(self.name, self.name)
        merged = ("name", "driver_names", "peak_tflops")
        stated = {k: v for k, v in self.model_dump().items() if k not in merged and v is not None}
        figures = [*(key for key in stated if key != "family"), *self.peak_tflops]
        return replace(
            base,
            **stated,
            peak_tflops={**base.peak_tflops, **{str(k): v for k, v in self.peak_tflops.items()}},
            driver_names=(*base.driver_names, *self.driver_names),
            sources={**base.sources, **dict.fromkeys(figures, "the configuration")},
            assumed=base.assumed and not self.peak_tflops,
        )


class Power(Section):
    """Shares of a GPU's rating: below `near_idle` it does little, above `working` it works."""

    near_idle: Share = 0.25
    """A GPU that draws less than this share is near idle."""
    working: Share = 0.5
    """A GPU that draws more than this share, and more than 1.6 times its `resting_w`, is working.
    It may not be below `near_idle`."""

    def check(self) -> None:
        if self.near_idle > self.working:
            raise problem(
                f"near_idle ({self.near_idle:g}) is above working ({self.working:g})",
                "Lower near_idle or raise working.",
            )


def _known_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        close = suggest(name, sorted(available_timezones()))
        cure = close if close.endswith("?") else "Use an IANA name, such as Europe/Berlin."
        raise problem(f"{name!r} is not a time zone", cure) from None


def _currency_code(code: str) -> str:
    if not re.fullmatch("[A-Za-z]{3}", code):
        raise problem(f"{code!r} is not a currency code", "Use ISO 4217, such as USD or EUR.")
    return code.upper()


def _scale_from_text(scale: object) -> object:
    return {"1": 1, "1.0": 1, "100": 100, "100.0": 100}.get(str(scale), scale)


class Config(Section):
    """The whole file. Two that say the same are equal, wherever they were read."""

    timezone: Annotated[str, Convert(after=_known_zone)] | None = None
    """The IANA time zone, such as `Europe/Berlin`, in which days and months begin, and in which a
    time without a zone is read. The default is this machine's. `--timezone` overrides it."""
    store: Path | None = None
    """The folder of the store. A relative path starts at the configuration file. `--store` and
    `GPULEDGER_STORE` override it. The default is `~/.local/share/gpuledger`."""
    keep_samples_days: Annotated[int, Limits(ge=1, le=36_600), DAYS] | None = None
    """How many whole UTC days of GPU samples to keep before the day of the newest one. Older
    samples are deleted, and their hourly totals stay. By default all are kept."""
    collect: Sources = field(default_factory=Sources)
    """The live systems that gpuledger reads. Each of the three kinds of source is one entry or a
    list of entries."""
    training: Training = field(default_factory=Training)
    """Where training logs are, and how their FLOPs are counted."""
    serving: Serving = field(default_factory=Serving)
    """Settings for inference services."""
    rules: list[Rule] = field(default_factory=list)
    """Rules that give jobs a kind, a team or a project. For each of the three, the first matching
    rule that sets it wins."""
    departments: dict[str, Members] = field(default_factory=dict)
    """For each department, its members: teams, globs of teams, or other departments. A member is a
    name, or an entry with dates. This goes before Slurm's tree of accounts."""

    gpus: list[GpuEntry] = field(default_factory=list)
    """GPU models to add to the catalog, and figures to correct in it."""
    hosts: dict[str, str] = field(default_factory=dict)
    """For each host name in the telemetry, the scheduler's name for that node. You need it only for
    hosts that gpuledger cannot match by itself."""
    columns: dict[str, str] = field(default_factory=dict)
    """For each header in your own tables, the gpuledger column that it holds. Usual synonyms are
    understood without this."""
    utilization_scale: Annotated[Literal[1, 100], Convert(before=_scale_from_text)] | None = None
    """The utilization that means fully busy in your telemetry. By default each file's values
    decide, and a file whose values are all between 0 and 1, with fractions among them, stays
    unknown. The setting rescales every exporter's file, but not nvidia-smi's percentages."""
    trust_gpu_indices: bool | None = None
    """`true` states that the scheduler and the driver number GPUs alike on every node, and `false`
    ignores the GPU indices of jobs. By default a node's indices are used once evidence has settled
    its numbering."""
    power: Power = field(default_factory=Power)
    """The power draws that tell a resting GPU from a working one, as shares of its rated power."""

    currency: Annotated[str, Convert(after=_currency_code)] = "USD"
    """The three-letter ISO 4217 code of all money."""
    rate: Money | None = None
    """One price for every GPU-hour. It cannot stand beside `rates`. `--rate` overrides both."""
    rates: list[Rate] = field(default_factory=list)
    """What GPUs cost you, in up to 500 entries. Each has exactly one of `on_demand`, `spot`,
    `reserved` and `owned`. The most specific rate that fits a GPU applies."""
    electricity: Annotated[list[Electricity], ONE_OR_MANY] = field(default_factory=list)
    """The price and the carbon intensity of power. An `owned` rate needs a price here."""
    billing: Billing = field(default_factory=Billing)
    """How costs become charges on a bill."""
    budgets: list[Budget] = field(default_factory=list)
    """Limits on spending. Each names at least one of `department`, `team`, `project` and `user`,
    and counts the use that has all those it names. It has either `amount` or `gpu_hours`, and needs
    `per`, or both `from` and `until`."""

    findings: Thresholds = field(default_factory=Thresholds)
    """The thresholds of findings, with a section for each kind, and the findings to hide."""
    reclaim: Reclaim = field(default_factory=Reclaim)
    """When `gpuledger reclaim` calls a job idle, and where it may free GPUs."""
    notify: Notify = field(default_factory=Notify)
    """Where messages go. An address is an e-mail address or the name of a channel. Nothing is sent
    until you give addresses."""
    digest: Digest = field(default_factory=Digest)
    """Settings for the weekly digest. `service.digest` says when it is sent."""
    alerts: Alerts = field(default_factory=Alerts)
    """The alerts to send. Each is off until you name it, either in a list of names or as a key
    whose value is `true` or its settings."""
    dashboard: Dashboard = field(default_factory=Dashboard)
    """Who may use the dashboard, the HTTP API and the service, and what they see. Without `open`,
    `tokens`, `proxy` or `munge`, the server listens only on loopback, and prints an admin's token
    at each start. Edits count at the next request, but `url`, `host_names` and turning `open` on
    need a restart."""
    server: Server | None = None
    """The service that `job`, `now`, `report`, `findings` and `budgets` ask, in place of reading a
    store. `server: URL` is short for `server: {url: URL}`."""
    service: Service = field(default_factory=Service)
    """What `gpuledger service` does, and how often. By default it sends no digest and frees no
    GPU."""

    location = Location()  # not a key

    def catalog(self) -> Catalog:
        """The shipped GPUs, with those of `gpus` added or corrected."""
        return Catalog(entry.to_gpu() for entry in self.gpus)

    def check(self) -> None:
        zone = ZoneInfo(self.timezone or "UTC")
        if self.rates and self.rate is not None:
            cure = "Move it into `rates`, where one that names no GPUs fits all: {reserved: 2.50}."
            raise problem("`rate` would hide all of `rates`", cure, "rate")
        check_costs(self.rates, self.electricity, zone)
        check_departments(self.departments, zone)
        refuse_double_contracts(self.billing.contracts, zone)
        refuse_hidden_prices(self.billing.prices, "prices", zone)
        refuse_hidden_prices(self.billing.outside_prices, "outside_prices", zone)
        least = math.ceil((self.reclaim.idle_s + self.reclaim.grace_s + 3600) / 86_400)
        if (self.keep_samples_days or least) < least:
            cure = f"Keep at least {least} days, or lower reclaim.idle_s and reclaim.grace_s."
            raise problem("`reclaim` needs older samples than this", cure, "keep_samples_days")
