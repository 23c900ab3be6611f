"""The output of `nvidia-smi dmon`, and why that of `dcgmi dmon` cannot be used."""

import re
from collections.abc import Iterator
from functools import partial

import pyarrow.compute as pc

from gpuledger.records.batch import Record
from gpuledger.sources.base import InputFile
from gpuledger.sources.telemetry.exporter_metrics import Reading
from gpuledger.sources.telemetry.smi_rows import Dialect, Layout, read_rows

_DMON_HEADER = r"(?i)^#\s*(date\s+)?(time\s+)?gpu\s+(pwr|sm|mclk|fb|pviol|sbecc|rxpci|gract|smutil)\b"
_DMON_CURE = "Record with: nvidia-smi dmon -s pucm -o DT"
_DMON_READINGS = {
    "sm": Reading("utilization"),  # despite its name, the share of time with a kernel running
    "gract": Reading("engine_active", 100),
    "smutil": Reading("sm_active", 100),
    "mmaact": Reading("tensor_active", 100),
    "dram": Reading("dram_active", 100),
    "pclk": Reading("sm_clock_mhz"),
    "pwr": Reading("power_w"),
    "fb": Reading("memory_used_mib"),
    "gtemp": Reading("temperature_c"),
    "temp": Reading("temperature_c"),
    "dbecc": Reading("ecc_errors"),
    "pci": Reading("pcie_replays"),
}


def _is_dmon(file: InputFile) -> bool:
    return any(re.match(_DMON_HEADER, line.strip()) for line in file.head.split("\n", 100)[:100])


def _read_dmon(file: InputFile) -> Iterator[Record]:
    return read_rows(file, Dialect(_DMON_HEADER, r"^(#|$)", partial(_dmon_layout, file), _DMON_CURE))


def _dmon_layout(file: InputFile, header: str, line: int) -> Layout:
    names = header.lstrip("#").lower().split()
    if names[:3] != ["date", "time", "gpu"]:
        lacking = "date" if "time" in names else "time"
        raise file.error(f"this nvidia-smi dmon output has no {lacking} column", _DMON_CURE, line)
    readings = {_DMON_READINGS[name]: at for at, name in enumerate(names) if name in _DMON_READINGS}
    return Layout(len(names), pc.ascii_split_whitespace, (0, 1), {"gpu": 2}, readings)


def _is_dcgmi(file: InputFile) -> bool:
    return bool(re.match(r"\s*#\s*Entity\s+[A-Z]", file.head))


def _refuse_dcgmi(file: InputFile) -> Iterator[Record]:
    raise file.error(
        "dcgmi dmon prints no times and no host, so its rows cannot be counted in GPU-hours",
        "Export dcgm-exporter's metrics from Prometheus, or record with: "
        "nvidia-smi dmon -s pucm -o DT",
    )
