"""Hands a file's series to the readers of each kind of metric, and explains what none took."""

from collections.abc import Callable, Iterable, Iterator

from gpuledger.records.batch import Notice, Record
from gpuledger.sources.base import InputFile
from gpuledger.sources.telemetry.bare_scrape import describe
from gpuledger.sources.telemetry.consumers import new_consumers
from gpuledger.sources.telemetry.exporter_labels import normalised
from gpuledger.sources.telemetry.exporter_metrics import reading_of
from gpuledger.sources.telemetry.hosts import default_host
from gpuledger.sources.telemetry.scale import settle_scale
from gpuledger.sources.telemetry.series import Series

_RAW = "Export the raw series, such as DCGM_FI_DEV_GPU_UTIL[1d], with no function around them."
_STAMPS = (
    "Export a period from Prometheus or VictoriaMetrics, or save repeated scrapes with "
    "$(date +%s%3N) at the end of each sample's line."
)


def series_reader(
    read_series: Callable[[InputFile], Iterator[Series | Notice]],
) -> Callable[[InputFile], Iterator[Record]]:
    def read(file: InputFile) -> Iterator[Record]:
        return settle_scale(_records(read_series(file), file), file.options, file.path.name)

    return read


def _records(items: Iterable[Series | Notice], file: InputFile) -> Iterator[Record]:
    consumers = new_consumers(default_host(file), file.path.name)
    unread, taken = _Unread(), False
    for item in items:
        if isinstance(item, Notice):
            yield item
        elif len(item.values):
            if consumer := next((each for each in consumers if each.add(item)), None):
                taken = True
                yield from consumer.ready()
            else:
                unread.add(item)
    for consumer in consumers:
        yield from consumer.finish()
    for cause, cure in unread.problems(taken):
        if not taken:
            raise file.error(cause, cure)
        yield Notice("series_left_out", f"{file.path.name}: left out because {cause}. {cure}")
    if not taken:
        yield Notice("no_samples", f"{file.path.name} holds no samples. Check its period.")


class _Unread:
    def __init__(self) -> None:
        self.unstamped: list[Series] = []
        self.nameless = self.aggregated = 0
        self.other_names: set[str] = set()

    def add(self, series: Series) -> None:
        if not series.name:
            self.nameless += 1
        elif not reading_of(series.name, normalised(series.labels)):
            self.other_names.add(series.name)
        elif series.times_ms is None:
            self.unstamped.append(series)
        else:
            self.aggregated += 1

    def problems(self, some_taken: bool) -> Iterator[tuple[str, str]]:
        if self.unstamped:
            count = sum(len(series.values) for series in self.unstamped)
            which = f"{count:,} of the samples have" if some_taken else "this scrape has"
            shows = describe(self.unstamped)
            yield f"{which} no time stamps, and so no duration (it shows {shows})", _STAMPS
        if self.nameless:
            yield f"{self.nameless:,} series came without a metric name (__name__)", _RAW
        if self.aggregated:
            yield f"{self.aggregated:,} series came without a gpu or UUID label", _RAW
        if self.other_names and not some_taken:
            names = ", ".join(sorted(self.other_names)[:3])
            yield (
                f"it holds no GPU readings of an exporter that is read (found {names})",
                "Export DCGM_FI_DEV_GPU_UTIL, gpu_gfx_activity, nvidia_gpu_duty_cycle or "
                "nvidia_smi_utilization_gpu_ratio, with all their labels.",
            )
