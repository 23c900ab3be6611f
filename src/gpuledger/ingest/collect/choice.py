"""Which collectors the flags and the configuration ask for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from gpuledger.config import Config
from gpuledger.config.collect import KubernetesSource, PrometheusSource, SlurmSource
from gpuledger.config.settings import zone_of
from gpuledger.errors import InputError
from gpuledger.records.times import Window
from gpuledger.sources.live import Check, Collector, Cursor, Piece, SourceError
from gpuledger.sources.logs.live import log_collectors
from gpuledger.sources.prometheus.collector import PrometheusCollector
from gpuledger.sources.slurm.live.collector import SlurmCollector


def collectors(
    config: Config, *, slurm: bool = False, kubernetes: bool = False, prometheus: Sequence[str] = ()
) -> list[Collector]:
    """The sources that are named, with their configured settings; given none, all configured.

    Nothing is contacted yet. Schedulers come first, as they forget soonest.
    """
    configured, named = config.collect, slurm or kubernetes or bool(prometheus)
    chosen: list[Collector] = []
    if slurm or not named:
        chosen += map(SlurmCollector, configured.slurm or [SlurmSource()] * slurm)
    if kubernetes or not named:
        chosen += map(_kubernetes, configured.kubernetes or [KubernetesSource()] * kubernetes)
    servers = [] if named else list(configured.prometheus)
    for url in dict.fromkeys(map(_checked_url, prometheus)):
        known = [source for source in configured.prometheus if source.url == url]
        servers += known or [PrometheusSource(url=url)]
    chosen += [PrometheusCollector(source, config.utilization_scale) for source in servers]
    if not named:
        chosen += log_collectors(config, zone_of(config))
    for name, count in Counter(collector.name for collector in chosen).items():
        if count > 1:
            raise InputError(
                f"{count} sources are called {name!r}", "Give each its own `cluster`, or keep one."
            )
    return chosen


def _checked_url(url: str) -> str:
    try:
        return PrometheusSource(url=url).url
    except ValidationError as invalid:
        complaint = invalid.errors()[0]["ctx"]
        raise InputError(f"--prometheus: {complaint['cause']}", complaint["cure"]) from None


def _kubernetes(source: KubernetesSource) -> Collector:
    try:
        from gpuledger.sources.kubernetes.collector import KubernetesCollector
    except ModuleNotFoundError:
        return _WithoutClient(f"kubernetes {source.cluster or source.context or ''}".strip())
    return KubernetesCollector(source)


@dataclass(frozen=True)
class _WithoutClient:
    """Fails in its turn, so that the other sources are still collected."""

    name: str
    cluster: str | None = None
    cause = "The Kubernetes client is not installed."
    cure = "Install gpuledger[kubernetes]."

    def collect(
        self, cursor: Cursor, start_ms: int | None, now_ms: int, end_ms: int | None = None
    ) -> Iterator[Piece]:
        raise SourceError(self.cause, self.cure)

    def rewound(self, cursor: Cursor, span: Window) -> Cursor:
        return cursor

    def check(self) -> Iterator[Check]:
        yield Check("client", "problem", self.cause, self.cure)
