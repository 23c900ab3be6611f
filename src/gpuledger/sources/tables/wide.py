"""Samples with a column for each GPU or host, as Grafana and Weights & Biases save them."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gpuledger.errors import Notice
from gpuledger.parsing.arrays import matching
from gpuledger.parsing.cells import numbers, required_text, text, times
from gpuledger.parsing.files import BadRows, InputFile
from gpuledger.parsing.table import Rows, Table, containers, simplified
from gpuledger.parsing.table_formats import Chunk
from gpuledger.records.metrics import WHOLE_HOST
from gpuledger.sources.tables.shapes import WIDE, may_be_wide
from gpuledger.sources.telemetry.series import Series

_UTILIZATION = "DCGM_FI_DEV_GPU_UTIL"
_POWER, _TEMPERATURE = "DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_GPU_TEMP"
_OTHER = "other"  # a quantity that is not read

# Weights & Biases' name -> dcgm-exporter's, and how many of its units make one of those.
_WANDB_METRICS = {
    "gpu": (_UTILIZATION, 1),
    "powerWatts": (_POWER, 1),
    "temp": (_TEMPERATURE, 1),
    "smClock": ("DCGM_FI_DEV_SM_CLOCK", 1),
    "memoryAllocatedBytes": ("DCGM_FI_DEV_FB_USED", 2**20),
}
_WANDB = re.compile(r"(?:(.+) - )?system[./]gpu\.(\d+)\.([A-Za-z]+)(?:/l:(.+))?")
_SELECTOR = re.compile(r"([A-Za-z_:][\w:]*)? ?\{(.*)\}")
_LABEL = re.compile(r'(\w+)="([^"]*)"')
_WORDS = {  # the first that is found counts: "memory utilization" is no utilization
    _OTHER: "mem(ory)?|v?ram|fb|framebuffer|clocks?|fan|enc(oder)?|dec(oder)?|tensor|sm|cpus?|disk"
    "|network|pcie|nvlink|energy|errors?|limit|cap|alloc[a-z]*|requests?|count|hours|min|max",
    _POWER: "power|watts?",
    _TEMPERATURE: "temp(erature)?",
    _UTILIZATION: "util(i[sz]ation)?|usage|busy|load|activity",
}
_ANY_WORD = re.compile(
    rf"(?i)[\s_.:-]*(?:(?<![a-z])(?:{'|'.join(_WORDS.values())}|pct|percent)(?![a-z\d])|[(\[].{{1,3}}[)\]]|%)"
)
_HOST = r"(?P<host>[A-Za-z0-9][\w.-]*?)(?::\d{3,5})?"
_INDEX = r"(?P<gpu>\d|[1-9]\d)"
_GPU_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"(?:gpu ?# ?|gpu |cuda:)?{_INDEX}",
        rf"{_HOST}[\s:/,_.-]+\(?gpu[\s:#=_-]*{_INDEX}\)?",
        rf"gpu ?{_INDEX} (?:[-@] |on )?\(?{_HOST}\)?",
        rf"{_HOST}(?: ?[:/#] ?| - | |(?<=:\d{{4}})-){_INDEX}",
    )
]
_BARE_GPU = re.compile(rf"gpu[_-]?{_INDEX}", re.IGNORECASE)
_HOST_NAME = re.compile(rf"(?=.*\d){_HOST}")
_MAX_CHARS = 2000

_UNITS = {r"\d ?%": _UTILIZATION, r"\d ?k?W": _POWER, r"\d ?°C": _TEMPERATURE, r"\d ?\pL+": _OTHER}
_OUR_NAMES = {_POWER: "power_w", _TEMPERATURE: "temperature_c"}  # so that their units are read
_CURE = (
    "Export the panel of GPU utilization, with series joined by time and a legend such as "
    "`{{Hostname}} GPU {{gpu}}`."
)


@dataclass(frozen=True)
class _Legend:
    labels: dict[str, str]  # as dcgm-exporter would give them
    metric: str | None = None  # its name there; None: the column's name does not say
    divisor: float = 1

    @property
    def of_host(self) -> bool:
        return self.labels.get("gpu") == WHOLE_HOST


@dataclass(frozen=True)
class _Wide:
    table: Table
    columns: dict[str, _Legend]


def is_wide(file: InputFile) -> bool:
    return _open(file) is not None


def read_series(file: InputFile) -> Iterator[Series | Notice]:
    wide = _open(file)
    assert wide is not None
    table, line = wide.table, wide.table.container.header_line
    found = table.resolve(table.container.headers)
    if "time" not in found:
        cause = "it has a column for each GPU, but none with the date and time of each row"
        cure = "In Weights & Biases, set the X axis to Wall Time, or keep the column _timestamp."
        raise file.error(cause, cure, line)
    counts = Counter(table.container.headers)
    if twice := [header for header in wide.columns if counts[header] > 1]:
        cause = f"two columns are named {twice[0]!r}, so their GPUs cannot be told apart"
        raise file.error(cause, _CURE, line)
    metrics: dict[str, str] = {}
    no_temperature = False

    def wanted(headers: list[str]) -> list[str]:
        return [header for header in headers if header in wide.columns or header in found.values()]

    for chunk in table.container.chunks(wanted, table.bad):
        if len(chunk.lines):
            rows = Rows(table, chunk)
            time_ms = times(rows, "time").ms
            rows.reject(np.isnan(time_ms), "time", "is blank")
            places = list(_places(rows))
            table.good_rows += int(np.count_nonzero(rows.good))
            for header in filter(chunk.cells.__contains__, wide.columns):
                legend, cells = wide.columns[header], chunk.cells[header]
                if metric := metrics.get(header) or _metric(rows, header, legend, cells):
                    metrics[header] = metric
                    values = _values(rows, header, metric, cells) / legend.divisor
                    if metric == _UTILIZATION:
                        no_temperature |= _is_no_temperature(values[rows.good])
                    for labels, here in places if metric != _OTHER else ():
                        # A blank is a moment at which only other series had a sample.
                        keep = here & rows.good & ~np.isnan(values)
                        labels = labels | {k: v for k, v in legend.labels.items() if v}
                        yield Series(metric, labels, time_ms[keep].astype(np.int64), values[keep])
    if metrics and set(metrics.values()) == {_OTHER}:
        cause = "its columns are of GPUs or hosts, but not of utilization, power or temperature"
        raise file.error(cause, _CURE, line)
    if "utilization_assumed" in table.notices and not no_temperature:
        cause = "nothing says what its columns measure, and they could as well be temperatures"
        raise file.error(cause, "Put `utilization` or `temperature` in the file's name.", line)
    if any(legend.of_host for legend in wide.columns.values()):
        table.note(
            "host_means",
            "each column was read as the mean of a host's GPUs, which its jobs share. A column "
            "for each GPU would tell them apart.",
        )
    yield from table.finish()


def _legends(headers: list[str]) -> dict[str, _Legend]:
    """Of the headers that name a GPU or a host."""
    headers = [header for header in headers if len(header) <= _MAX_CHARS]
    if found := _of_wandb(headers):
        return found
    # gpu1 and gpu2 may as well be hosts, which are not counted from 0.
    from_zero = any(re.match(r"(?i)gpu[_-]?0(?!\d)", header) for header in headers)
    return {header: legend for header in headers if (legend := _legend(header, from_zero))}


def _metric_named(words: str) -> str | None:
    """The quantity that a column's name, or a file's, speaks of."""
    for metric, pattern in _WORDS.items():
        if re.search(rf"(?i)(?<![a-z])(?:{pattern})(?![a-z\d])", words):
            return metric
    return None


def _of_wandb(headers: list[str]) -> dict[str, _Legend]:
    matches = [m for m in map(_WANDB.fullmatch, headers) if m and m[3] in _WANDB_METRICS]
    several_runs = len({match[1] for match in matches}) > 1
    found = {}
    for match in matches:
        run, gpu, metric, writer = match.groups()
        host = "/".join(filter(None, (run if several_runs else None, writer)))
        found[match[0]] = _Legend({"gpu": gpu, "hostname": host}, *_WANDB_METRICS[metric])
    return found


def _legend(header: str, from_zero: bool) -> _Legend | None:
    if selector := _SELECTOR.fullmatch(header):
        labels = dict(_LABEL.findall(selector[2]))
        legend = _Legend(labels, labels.pop("__name__", selector[1]))
        keys = {key.lower() for key in labels}
        if keys & {"gpu", "uuid", "gpu_id", "gpu_uuid"}:
            return legend
        named = keys & {"hostname", "instance", "node", "host"} and not legend.metric
        return replace(legend, labels=labels | {"gpu": WHOLE_HOST}) if named else None
    if len(header) > 200:
        return None
    name, metric = _ANY_WORD.sub("", header).strip(" _.:-"), _metric_named(header)
    for form in [*_GPU_FORMS, _BARE_GPU] if from_zero else _GPU_FORMS:
        if match := form.fullmatch(name):
            host = match.groupdict().get("host") or ""
            host = "" if host.lower() == "gpu" else host
            return _Legend({"gpu": match["gpu"], "hostname": host}, metric)
    if match := _HOST_NAME.fullmatch(name):
        return _Legend({"gpu": WHOLE_HOST, "hostname": match["host"]}, metric)
    return None


def _is_no_temperature(values: np.ndarray) -> bool:
    return bool(((values < 15) | (values > 95)).any())


def _open(file: InputFile) -> _Wide | None:
    for container in containers(file):
        headers = container.headers
        if not may_be_wide(headers, file.options.columns):
            continue
        found = WIDE.resolve(headers, file.options.columns)
        others = [h for h in headers if simplified(h) and h not in found.values()]
        columns = _legends(others)
        if of_gpus := {h: legend for h, legend in columns.items() if not legend.of_host}:
            # Names such as 0 and 1, or `top 5`, are GPUs only where the rest says so.
            plain = all(re.search("(?i)gpu|uuid|cuda", header) for header in of_gpus)
            columns = of_gpus if plain or _all_of_gpus(file, others, of_gpus) else {}
        elif not _all_of_gpus(file, others, columns):
            continue
        if columns and ("time" in found or all(legend.metric for legend in columns.values())):
            return _Wide(Table(file, container, WIDE, BadRows(file)), columns)
    return None


def _all_of_gpus(file: InputFile, headers: list[str], columns: dict[str, _Legend]) -> bool:
    """Many tables have a time and some columns of numbers."""
    words = " ".join([file.path.name, *headers])
    hinted = re.search(r"(?i)gpu|dgx|dcgm|util|grafana|:9400", words)
    hinted = hinted or re.search(r"\d ?%", file.head)
    return bool(hinted) and columns.keys() == set(headers)


def _places(rows: Rows) -> Iterator[tuple[dict[str, str], np.ndarray]]:
    """The labels that columns such as `node` give, and the rows that have them."""
    keys = {"hostname": required_text(rows, "node")} if "node" in rows else {}
    keys |= {"cluster": text(rows, "cluster")} if "cluster" in rows else {}
    if not keys:
        yield {}, np.ones(len(rows), dtype=bool)
        return
    indices = np.stack([cells.indices.fill_null(-1).to_numpy() for cells in keys.values()])
    _, firsts, place = np.unique(indices, axis=1, return_index=True, return_inverse=True)
    for number, row in enumerate(firsts.tolist()):
        labels = {key: cells[row].as_py() or "" for key, cells in keys.items()}
        yield labels, place.ravel() == number


def _column(rows: Rows, name: str, cells: pa.Array) -> Rows:
    return Rows(rows.table, Chunk({name: cells}, rows.lines), {name: name})


def _metric(rows: Rows, header: str, legend: _Legend, cells: pa.Array) -> str | None:
    """By the column's name, its cells' unit and the file's name. None while it is all blank."""
    file, column = rows.table.file, _column(rows, header, cells)
    if not len(values := text(column, header).drop_null()):
        return None
    units = (m for u, m in _UNITS.items() if matching(values.dictionary, f"{u}$").any())
    unit, named = next(units, None), legend.metric or _metric_named(file.path.name)
    if named and named not in (_UTILIZATION, _POWER, _TEMPERATURE):
        return named
    metric = unit or named
    if named and unit and unit != named and (named != _UTILIZATION or legend.metric):
        metric = _OTHER  # such as power in percent of its limit
    if metric is None:
        metric = _UTILIZATION
        rows.table.note(
            "utilization_assumed",
            "nothing in it says what its columns measure, so they were read as GPU utilization. "
            "If they are, put `utilization` in the file's name; if not, leave the file out.",
        )
    # A host's power may be its sum or its mean.
    return _OTHER if legend.of_host and metric != _UTILIZATION else metric


def _values(rows: Rows, header: str, metric: str, cells: pa.Array) -> np.ndarray:
    if metric == _OTHER:
        return np.full(len(rows), np.nan)
    name, file = _OUR_NAMES.get(metric, header), rows.table.file
    column = _column(rows, name, cells)
    percent = (file.options.utilization_scale or 100) if metric == _UTILIZATION else 1
    values, unreadable = numbers(column, name, percent=percent)
    column.note(unreadable, name, "is not a number; such cells were left unknown.", "unreadable")
    over = rows.good & (values > 100) & (values < 1e9)  # larger ones are DCGM's marks for a blank
    if metric == _UTILIZATION and np.count_nonzero(over) > np.count_nonzero(values >= 0) / 10:
        fault = "is above 100, so this is not the utilization of a GPU, or the mean of a host's"
        raise column.error(int(over.argmax()), name, fault, _CURE)
    return values
