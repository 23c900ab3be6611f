"""Which exporter metric is which of our readings, and in what unit it comes."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuledger.errors import Notice
from gpuledger.sources.telemetry.exporter_labels import Identity

_MIB = 2**20
JOBSTATS_JOB = "nvidia_gpu_jobid"  # its value is the job's id
SMI_FACTS = ("nvidia_smi_gpu_info", "nvidia_smi_index", "nvidia_smi_mig_info")

_RATIO = "dcgm_fi_dev_gpu_util_ratio"
# DCGM 4.7 brought these with the true ratio, in place of the others.
_NEW_UNITS = {"dcgm_fi_dev_fb_used_bytes", "dcgm_fi_dev_sm_clock_hertz"}
_OLD_UNITS = {"dcgm_fi_dev_fb_used", "dcgm_fi_dev_sm_clock"}
_MOST_SUMMED = 10  # a pod's ratio is the sum over its processes
_NEXT_TO_NONE = 0.01


class Reading(NamedTuple):
    """One of our metrics, and how an exporter scales it."""

    metric: str
    divisor: float = 1  # the exporter's units in one of ours
    scale_known: bool = False  # of utilization, which some pipelines turn into a fraction


_DCGM_FIELDS = {
    Reading("utilization"): "DEV_GPU_UTIL DEV_GPU_UTIL_RATIO",  # for the second, see `Units`
    Reading("engine_active"): "PROF_GR_ENGINE_ACTIVE PROF_GR_ENGINE_UTIL_RATIO",
    Reading("sm_active"): "PROF_SM_ACTIVE PROF_SM_UTIL_RATIO",
    Reading("tensor_active"): "PROF_PIPE_TENSOR_ACTIVE PROF_TENSOR_UTIL_RATIO",
    Reading("dram_active"): "PROF_DRAM_ACTIVE PROF_DRAM_UTIL_RATIO",
    Reading("sm_clock_mhz"): "DEV_SM_CLOCK",
    Reading("sm_clock_mhz", 1e6): "DEV_SM_CLOCK_HERTZ",
    Reading("power_w"): "DEV_POWER_USAGE DEV_BOARD_POWER_WATTS",
    Reading("memory_used_mib"): "DEV_FB_USED",
    Reading("memory_used_mib", _MIB): "DEV_FB_USED_BYTES",
    Reading("energy_j", 1000): "DEV_TOTAL_ENERGY_CONSUMPTION",
    Reading("energy_j"): "DEV_GPU_ENERGY_JOULES_TOTAL",
    Reading("temperature_c"): "DEV_GPU_TEMP DEV_GPU_TEMP_CELSIUS",
    Reading("xid"): "DEV_XID_ERRORS DEV_XID_ERROR",
    Reading("throttle_reasons"): "DEV_CLOCK_THROTTLE_REASONS DEV_CLOCKS_EVENT_REASONS",
    Reading("ecc_errors"): "DEV_ECC_DBE_VOL_TOTAL DEV_ECC_DBE_AGG_TOTAL",
    Reading("nvlink_errors"): " ".join(
        f"DEV_NVLINK_{kind}_ERROR_COUNT_TOTAL DEV_NVLINK_{kind}_ERROR_TOTAL"
        for kind in ("CRC_FLIT", "CRC_DATA", "REPLAY", "RECOVERY")
    ),
    Reading("pcie_replays"): "DEV_PCIE_REPLAY_COUNTER DEV_PCIE_REPLAY_TOTAL",
}
DCGM_METRICS = {
    f"DCGM_FI_{field}": reading
    for reading, fields in _DCGM_FIELDS.items()
    for field in fields.split()
}

# A site may put any prefix before these.
AMD_METRICS = {
    "gpu_gfx_activity": Reading("utilization"),
    "gpu_prof_sm_active": Reading("sm_active", 100),
    "gpu_prof_tensor_active_percent": Reading("tensor_active", 100),
    "gpu_umc_activity": Reading("dram_active", 100),
    "gpu_clock": Reading("sm_clock_mhz"),
    "gpu_package_power": Reading("power_w"),
    "gpu_average_package_power": Reading("power_w"),
    "gpu_power_usage": Reading("power_w"),
    "gpu_used_vram": Reading("memory_used_mib"),
    "gpu_energy_consumed": Reading("energy_j", 1e6),
    "gpu_edge_temperature": Reading("temperature_c"),
    "gpu_junction_temperature": Reading("temperature_c"),
    "gpu_ecc_uncorrect_total": Reading("ecc_errors"),
    "pcie_replay_count": Reading("pcie_replays"),
}

# The exporter that Jobstats sites run: github.com/plazonic/nvidia_gpu_prometheus_exporter.
JOBSTATS_METRICS = {
    "nvidia_gpu_duty_cycle": Reading("utilization", scale_known=True),
    "nvidia_gpu_graphics_util_percent": Reading("engine_active", 100),
    "nvidia_gpu_sm_util_percent": Reading("sm_active", 100),
    "nvidia_gpu_any_tensor_util_percent": Reading("tensor_active", 100),
    "nvidia_gpu_dram_bw_util_percent": Reading("dram_active", 100),
    "nvidia_gpu_power_usage_milliwatts": Reading("power_w", 1000),
    "nvidia_gpu_memory_used_bytes": Reading("memory_used_mib", _MIB),
    "nvidia_gpu_temperature_celsius": Reading("temperature_c"),
    "nvidia_gpu_ecc_errors": Reading("ecc_errors"),
}

# github.com/utkuozdemir/nvidia_gpu_exporter, which names metrics after nvidia-smi's fields.
SMI_METRICS = {
    "nvidia_smi_utilization_gpu_ratio": Reading("utilization", 0.01, scale_known=True),
    "nvidia_smi_clocks_current_sm_clock_hz": Reading("sm_clock_mhz", 1e6),
    "nvidia_smi_power_draw_watts": Reading("power_w"),
    "nvidia_smi_energy_joules_total": Reading("energy_j"),
    "nvidia_smi_memory_used_bytes": Reading("memory_used_mib", _MIB),
    "nvidia_smi_temperature_gpu": Reading("temperature_c"),
    "nvidia_smi_clocks_event_reasons_active": Reading("throttle_reasons"),
    "nvidia_smi_clocks_throttle_reasons_active": Reading("throttle_reasons"),
    "nvidia_smi_ecc_errors_uncorrected_volatile_total": Reading("ecc_errors"),
    "nvidia_smi_mig_graphics_activity_ratio": Reading("engine_active"),
    "nvidia_smi_mig_sm_activity_ratio": Reading("sm_active"),
    "nvidia_smi_mig_tensor_activity_ratio": Reading("tensor_active"),
    "nvidia_smi_mig_memory_used_bytes": Reading("memory_used_mib", _MIB),
}

_BY_NAME = {name.lower(): each for name, each in DCGM_METRICS.items()}
_BY_NAME |= JOBSTATS_METRICS | SMI_METRICS


def _any_of(prefix: str, names: Iterable[str]) -> str:
    return f"{prefix}({'|'.join(name.removeprefix(prefix) for name in names)})"


# Selects every metric that is read, as in {__name__=~"..."}. Azure Monitor lowers every name.
NAME_PATTERN = (
    f"(?i:{_any_of('DCGM_FI_', DCGM_METRICS)}(_total)?|.*{_any_of('', AMD_METRICS)}"
    f"|{_any_of('nvidia_gpu_', [*JOBSTATS_METRICS, JOBSTATS_JOB])}"
    f"|{_any_of('nvidia_smi_', [*SMI_METRICS, *SMI_FACTS])})"
)


def reading_of(name: str, labels: Mapping[str, str]) -> Reading | None:
    """`labels` have lower-case keys. None for a series that is not read."""
    name = name.lower()
    # OpenMetrics puts a suffix on counters.
    if reading := _BY_NAME.get(name) or _BY_NAME.get(name.removesuffix("_total")):
        if name == "nvidia_gpu_ecc_errors" and labels.get("error") != "uncorrected":
            return None
        if not labels.get("gpu_i_id"):
            return reading
        # A MIG instance has no GPU_UTIL of its own: it is absent, or a false 0.
        busy = Reading("utilization", reading.divisor / 100, scale_known=True)
        return {"utilization": None, "engine_active": busy}.get(reading.metric, reading)
    reading = _amd_reading(name)
    if not reading or not labels.keys() & {"gpu_id", "gpu_uuid", "serial_number"}:
        return None
    if reading.metric == "sm_clock_mhz":
        return reading if labels.get("clock_type", "").lower().endswith("system") else None
    return reading


@lru_cache(maxsize=4096)
def _amd_reading(name: str) -> Reading | None:
    return next((read for end, read in AMD_METRICS.items() if name.endswith(end)), None)


_PERCENT = Reading("utilization", 1, scale_known=True)
_FRACTION = Reading("utilization", 0.01, scale_known=True)


class GpuReadings(NamedTuple):
    """One series of one GPU, in the exporter's units."""

    identity: Identity
    reading: Reading
    times_ms: np.ndarray
    values: np.ndarray
    of_sharing_pod: bool


class Units:
    """Holds a series back until its own values, or the rest of its input, show its unit.

    DCGM 4.6 gave the percentage of GPU_UTIL the name GPU_UTIL_RATIO, and 4.7 gave that name to a
    true ratio. The profiling metrics of Jobstats' exporter are percentages, but fractions at some
    sites.
    """

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._shown: set[Reading] = set()
        self._ratios: list[GpuReadings] = []
        self._profiles: list[GpuReadings] = []
        self._profiles_in_percent = False
        self._problems: list[str] = []

    def add(self, name: str, found: GpuReadings) -> list[GpuReadings]:
        """The series whose units are now known."""
        self._names.add(name)
        if name == _RATIO:
            if not (reading := _ratio_unit(found)):
                self._ratios.append(found)
                return []
            self._shown.add(reading)
            return [found._replace(reading=reading)]
        if name.startswith("nvidia_gpu_") and name.endswith("_percent"):
            self._profiles.append(found)
            self._profiles_in_percent |= bool((_valid(found.values) > 1).any())
            if not self._profiles_in_percent:
                return []
            settled, self._profiles = self._profiles, []
            return settled
        return [found]

    def finish(self) -> Iterator[GpuReadings]:
        """The series that were held back, unknown where nothing showed their unit."""
        reading: Reading | None = _FRACTION
        if self._shown:
            reading = next(iter(self._shown)) if len(self._shown) == 1 else None
        elif self._names & _OLD_UNITS and not self._names & _NEW_UNITS:
            reading = None
        for found in self._ratios:
            if reading or not _valid(found.values).any():
                yield found._replace(reading=reading or _FRACTION)
            else:
                self._problems.append(
                    "DCGM_FI_DEV_GPU_UTIL_RATIO reads 1, which is 1% in DCGM 4.6 and 100% in 4.7, "
                    "so it was left unknown. Have the exporter give DCGM_FI_DEV_GPU_UTIL instead."
                )
                yield found._replace(reading=_PERCENT, values=np.full(len(found.values), np.nan))
        for found in self._profiles:
            if (_valid(found.values) <= _NEXT_TO_NONE).all():
                yield found
            else:
                self._problems.append(
                    "no nvidia_gpu_*_percent value is above 1, so they may be fractions or "
                    "percentages, and they were left unknown."
                )

    def notices(self, where: str) -> Iterator[Notice]:
        for problem in dict.fromkeys(self._problems):
            yield Notice("unit_unknown", f"{where}: {problem}")


def _ratio_unit(found: GpuReadings) -> Reading | None:
    """DCGM's percentages are whole numbers."""
    values = _valid(found.values)
    if (values > _MOST_SUMMED).any():
        return _PERCENT
    if (values != values.round()).any():
        return _FRACTION
    return _PERCENT if (values > 1).any() and not found.of_sharing_pod else None


def _valid(values: np.ndarray) -> np.ndarray:
    return np.asarray(values[(values >= 0) & (values <= 100)])
