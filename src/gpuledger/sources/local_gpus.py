"""This machine's NVIDIA GPUs, read through NVML."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import pynvml as nvml

from gpuledger.errors import InputError

# The driver refreshes the counters ten times a second.
LEAST_INTERVAL_S = 0.15

_METRICS = {
    "sm_active": nvml.NVML_GPM_METRIC_SM_UTIL,
    "tensor_active": nvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    "dram_active": nvml.NVML_GPM_METRIC_DRAM_BW_UTIL,
}
_LOOK_BACK_S = 2  # a reading covers a second, and the driver samples processes at its own pace
Reading = dict[str, float]  # what could not be read is absent
_ELSEWHERE = "For other GPUs or machines, give their exporter's data to `gpuledger report`."


class Counters:
    """GPM counters: the mean activity of a GPU's units between two moments. Hopper and later."""

    def __init__(self, handle: object) -> None:
        self._handle = handle
        self._snapshots: list[object] = []
        self._has_earlier = False
        self.fault: str | None = None  # why some readings lack them
        try:
            if nvml.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice:
                self._snapshots = [nvml.nvmlGpmSampleAlloc(), nvml.nvmlGpmSampleAlloc()]
            else:
                self.fault = "it has no GPM counters, which came with Hopper"
        except nvml.NVMLError as error:
            self.fault = f"its driver offers no GPM counters ({error})"

    def read(self) -> dict[str, float]:
        """Shares from 0 to 1 since the last call; none on the first."""
        if not self._snapshots:
            return {}
        self._snapshots.reverse()
        had_earlier, self._has_earlier = self._has_earlier, False
        try:
            nvml.nvmlGpmSampleGet(self._handle, self._snapshots[1])
            self._has_earlier = True
            return self._between_snapshots() if had_earlier else {}
        except nvml.NVMLError as error:
            self.fault = f"its GPM counters could not be read ({error})"
            return {}

    def _between_snapshots(self) -> dict[str, float]:
        request = nvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = nvml.NVML_GPM_METRICS_GET_VERSION, len(_METRICS)
        request.sample1, request.sample2 = self._snapshots
        for metric, metric_id in zip(request.metrics, _METRICS.values(), strict=False):
            metric.metricId = metric_id
        nvml.nvmlGpmMetricsGet(request)
        return {
            name: round(metric.value / 100, 4)
            for name, metric in zip(_METRICS, request.metrics, strict=False)
            if metric.nvmlReturn == nvml.NVML_SUCCESS and 0 <= metric.value <= 100
        }


class OtherPrograms:
    """Programs that were on a GPU before a command began, whose work is not the command's.

    Process ids are compared only with the driver's own, which in a container are the host's.
    """

    def __init__(self, handle: object) -> None:
        self._handle = handle
        self._earlier = self._present()
        self.seen_working = False

    def are_working(self) -> bool:
        """True also where they are present, and the driver cannot tell whose the work is."""
        if not self._earlier:
            return False
        since_us = round((time.time() - _LOOK_BACK_S) * 1e6)
        try:
            samples = nvml.nvmlDeviceGetProcessUtilization(self._handle, since_us)
            working = any(each.pid in self._earlier and each.smUtil for each in samples)
        except nvml.NVMLError as error:
            nothing_ran = error.value in (nvml.NVML_ERROR_NOT_FOUND, nvml.NVML_SUCCESS)
            working = not nothing_ran and bool(self._earlier & self._present())
        self.seen_working |= working
        return working

    def _present(self) -> set[int]:
        with suppress(nvml.NVMLError):
            return {each.pid for each in nvml.nvmlDeviceGetComputeRunningProcesses(self._handle)}
        return set()


_GAUGES: dict[str, Callable[[object], float]] = {
    "sm_clock_mhz": lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),
    "power_w": lambda gpu: round(nvml.nvmlDeviceGetPowerUsage(gpu) / 1000, 1),
    "energy_j": lambda gpu: nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000,
    # Version 1 counts the driver's own reserve, which would make a free GPU look held.
    "memory_used_mib": lambda gpu: (
        nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2).used // 2**20
    ),
    "temperature_c": lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
    "throttle_reasons": lambda gpu: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
    "ecc_errors": lambda gpu: nvml.nvmlDeviceGetTotalEccErrors(
        gpu, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
    ),
}
COLUMNS = ("utilization", "sm_active", "tensor_active", "dram_active", *_GAUGES)


class Card:
    """One GPU's readings, under the names of the samples table."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.model = self.uuid = ""
        self.fault: str | None = None  # why some readings lack utilization
        self.counters: Counters | None = None
        self.others: OtherPrograms | None = None
        self._handle: object = None
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            self.model, self.uuid = nvml.nvmlDeviceGetName(handle), nvml.nvmlDeviceGetUUID(handle)
            self._handle, self.counters = handle, Counters(handle)
        except nvml.NVMLError as error:
            self.fault = str(error)

    def leave_out_present_programs(self) -> None:
        """From now on there are no readings while a program that is here already does work."""
        if self._handle is not None:
            self.others = OtherPrograms(self._handle)

    def read(self) -> Reading:
        if self.counters is None:
            return {}
        reading = self.counters.read()
        try:
            reading["utilization"] = nvml.nvmlDeviceGetUtilizationRates(self._handle).gpu
        except nvml.NVMLError as error:
            self.fault = str(error)
        for name, gauge in _GAUGES.items():
            with suppress(nvml.NVMLError):
                reading[name] = gauge(self._handle)
        return {} if self.others and self.others.are_working() else reading


NO_DRIVER = "no NVIDIA driver was found on this machine"
_CURES = {
    nvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        NO_DRIVER,
        f"Run this where `nvidia-smi` works; a container needs `--gpus all`. {_ELSEWHERE}",
    ),
    nvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "the NVIDIA driver is installed but not loaded",
        "Run this on a machine with a GPU, or load the driver: `sudo modprobe nvidia`.",
    ),
    nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "the NVIDIA library and the loaded driver are of different versions",
        "Reboot, to finish the driver's upgrade.",
    ),
}


def find_cards() -> list[Card]:
    """Every GPU that the driver shows, in the order of nvidia-smi. There is at least one.

    The driver stays open until the process ends: closing it would wait for any call that hangs.
    """
    try:
        nvml.nvmlInit()
        count = nvml.nvmlDeviceGetCount()
    except nvml.NVMLError as error:
        other = f"the NVIDIA driver cannot be used: {error}", "See what `nvidia-smi` says."
        raise InputError(*_CURES.get(error.value, other)) from error
    if not count:
        cure = "Ask the scheduler for one (`srun --gpus 1`), or give the container one."
        raise InputError("the NVIDIA driver shows no GPU", cure)
    return [Card(index) for index in range(count)]


def visible_cards(cards: Sequence[Card], environment: Mapping[str, str]) -> list[Card]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves to a program."""
    listed = environment.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return list(cards)
    chosen: dict[int, Card] = {}
    by_number = False
    for entry in map(str.strip, listed.split(",")):
        if entry.startswith("MIG-"):
            raise InputError(
                "CUDA_VISIBLE_DEVICES names a MIG instance, for which NVML gives no utilization",
                "Record it with dcgm-exporter, and give that to `gpuledger report`.",
            )
        if entry.isdecimal():
            found, by_number = [card for card in cards if card.index == int(entry)], True
        else:
            found = [c for c in cards if entry.startswith("GPU-") and c.uuid.startswith(entry)]
        if len(found) != 1:
            break  # CUDA too stops at the first entry that names no GPU
        chosen[found[0].index] = found[0]
    if not chosen:
        numbers = ", ".join(str(card.index) for card in cards)
        raise InputError(
            f"CUDA_VISIBLE_DEVICES={listed!r} leaves no GPU to watch",
            f"Unset it, or choose from this machine's: {numbers}.",
        )
    mixed = len({card.model for card in cards if card.model}) > 1
    in_bus_order = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if by_number and mixed and not in_bus_order and len(chosen) < len(cards):
        raise InputError(
            "this machine has GPUs of several models, which CUDA numbers unlike nvidia-smi",
            "Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or put UUIDs in CUDA_VISIBLE_DEVICES.",
        )
    return [chosen[index] for index in sorted(chosen)]
