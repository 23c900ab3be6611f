"""The keys of gpuledger.yaml."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

import platformdirs
from pydantic import Field, PrivateAttr, field_validator, model_validator

from gpuledger.catalog import Catalog, Gpu
from gpuledger.config.billing import MoneyKeys
from gpuledger.config.collect import CollectKeys
from gpuledger.config.dashboard import DashboardKeys
from gpuledger.config.findings import FindingsKeys
from gpuledger.config.notify import NotifyKeys
from gpuledger.config.reclaim import ReclaimKeys
from gpuledger.config.rules import Rule
from gpuledger.config.section import DAYS, SECONDS, SHARE, Section, problem, suggest
from gpuledger.config.yaml_file import Keys, YamlTree, read_model

FILE_NAME = "gpuledger.yaml"
SYSTEM_FOLDER = "/etc/gpuledger"


@dataclass(frozen=True)
class Location:
    """Configurations that say the same are equal, wherever they were read."""

    file: Path | None = field(default=None, compare=False)
    lines: Mapping[Keys, int] = field(default_factory=dict, compare=False)


def find_config() -> Path | None:
    """$GPULEDGER_CONFIG, else the file in the working, the user's or the system's folder."""
    if named := os.environ.get("GPULEDGER_CONFIG"):
        return Path(named)
    system = Path(os.environ.get("GPULEDGER_SYSTEM_DIR") or SYSTEM_FOLDER)
    folders = Path(), platformdirs.user_config_path("gpuledger", appauthor=False), system
    # A broken link is found, and so reported: the next folder's rates would be other rates.
    return next(filter(os.path.lexists, (folder / FILE_NAME for folder in folders)), None)


class StoreKeys(Section):
    """Keys at the top of the file."""

    compact_after_s: Annotated[float, Field(ge=0, le=86_400), SECONDS] = 3600
    keep_samples_days: Annotated[int, Field(ge=1, le=36_600), DAYS] | None = None


class Training(Section):
    logs: list[str] = Field(default=[])  # globs that `collect` follows
    convention: Literal["full", "causal", "6n"] = "full"  # FLOPs are converted to this one

    @field_validator("logs", mode="before")
    @classmethod
    def _one_or_many(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given


class TrainingKeys(Section):
    """Keys at the top of the file."""

    training: Training = Field(default_factory=Training)


Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1), SHARE]


class GpuEntry(Section):
    """A new GPU or, under a name that the catalog knows, the figures to change."""

    name: str = Field(pattern=r"\w")
    family: str | None = None
    driver_names: list[str] = Field(default=[])
    peak_tflops: dict[Literal["tf32", "fp16", "bf16", "fp8", "int8", "fp4"], Positive] = Field(
        default={}
    )
    memory_gb: Positive | None = None
    bandwidth_gb_s: Positive | None = None
    power_w: Positive | None = None
    resting_w: Positive | None = None
    tensor_clock_mhz: Positive | None = None
    link_gb_s: Positive | None = None

    def to_gpu(self) -> Gpu:
        base = Catalog().find(self.name) or Gpu(self.name, self.name)
        stated = self.model_dump(exclude={"name", "driver_names", "peak_tflops"}, exclude_none=True)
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
    working: Share = 0.5

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.near_idle > self.working:
            raise problem(
                f"near_idle ({self.near_idle:g}) is above working ({self.working:g})",
                "Lower near_idle or raise working.",
            )
        return self


class Config(
    CollectKeys,
    TrainingKeys,
    FindingsKeys,
    MoneyKeys,
    DashboardKeys,
    NotifyKeys,
    ReclaimKeys,
    StoreKeys,
):
    timezone: str | None = None  # of times that carry none
    store: Path | None = None
    rate: Annotated[float, Field(ge=0, le=1e12)] | None = None  # money per GPU-hour
    currency: str = "USD"
    rules: list[Rule] = Field(default=[])
    gpus: list[GpuEntry] = Field(default=[])
    hosts: dict[str, str] = Field(default={})  # telemetry's host -> the scheduler's node
    columns: dict[str, str] = Field(default={})  # a table's header -> our column
    utilization_scale: Literal[1, 100] | None = None  # the value that means 100%
    trust_gpu_indices: bool | None = None  # None: once evidence settles a node's numbering
    power: Power = Field(default_factory=Power)
    _location: Location = PrivateAttr(default_factory=Location)

    @property
    def location(self) -> Location:
        return self._location

    def catalog(self) -> Catalog:
        return Catalog(entry.to_gpu() for entry in self.gpus)

    @model_validator(mode="after")
    def _keeps_what_reclaim_reads(self) -> Self:
        least = math.ceil((self.reclaim.idle_s + self.reclaim.grace_s + 3600) / 86_400)
        if (self.keep_samples_days or least) < least:
            cure = f"Keep at least {least} days, or lower reclaim.idle_s and reclaim.grace_s."
            raise problem("`reclaim` needs older samples than this", cure, "keep_samples_days")
        return self

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        try:
            return None if name is None else ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            close = suggest(str(name), sorted(available_timezones()))
            cure = close if close.endswith("?") else "Use an IANA name, such as Europe/Berlin."
            raise problem(f"{name!r} is not a time zone", cure) from None

    @field_validator("utilization_scale", mode="before")
    @classmethod
    def _scale_from_text(cls, scale: object) -> object:
        return {"1": 1, "1.0": 1, "100": 100, "100.0": 100}.get(str(scale), scale)

    @field_validator("currency")
    @classmethod
    def _currency_code(cls, code: str) -> str:
        if not re.fullmatch("[A-Za-z]{3}", code):
            raise problem(f"{code!r} is not a currency code", "Use ISO 4217, such as USD or EUR.")
        return code.upper()


def load_config(path: Path | None) -> Config:
    """Read `path`, else the first file that is found. With none, every key has its default."""
    if (path := path or find_config()) is None:
        return Config()
    tree = YamlTree(path)
    config = read_model(tree, Config)
    config._location = Location(path.absolute(), tree.lines)
    if config.store is None:
        return config
    # Path.expanduser raises for an unknown user; this leaves the name as it is.
    store = os.path.expanduser(config.store)  # noqa: PTH111
    return config.model_copy(update={"store": path.absolute().parent / store})
