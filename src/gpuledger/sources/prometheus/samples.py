"""The GPU samples of one span of time, for an answer that no store keeps."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing

from gpuledger.config import Config
from gpuledger.config.collect import PrometheusSource
from gpuledger.config.globs import closest
from gpuledger.parsing.hosts import NodeNames, host_of_instance
from gpuledger.records.batch import Record
from gpuledger.records.times import Window
from gpuledger.sources.prometheus import PrometheusCollector
from gpuledger.sources.prometheus.client import Among, PrometheusClient
from gpuledger.sources.telemetry.consumers import NAME_PATTERNS
from gpuledger.sources.telemetry.exporter_labels import PLACE_LABELS, POD_LABELS

_GPUS = NAME_PATTERNS["gpus"]
_VALUES_AT_ONCE = 100  # so that the address stays short enough for any proxy


def gpu_samples(
    source: PrometheusSource,
    config: Config,
    span: Window,
    nodes: Collection[str] | None = None,
    pods: Collection[str] = (),
) -> Iterator[Iterable[Record]]:
    """Slice by slice: of these nodes, or with None, of all. Raises SourceError.

    `pods` are names by which to find the series, where no label names their nodes.
    """
    choices: list[Among] = [{}]
    if nodes is not None:
        with closing(PrometheusClient(source)) as client:
            choices = [
                {label: values[first : first + _VALUES_AT_ONCE]}
                for label, values in _labels_of(client, span, nodes, pods, config.hosts)
                for first in range(0, len(values), _VALUES_AT_ONCE)
            ]
    for among in choices:
        collector = PrometheusCollector(source, config.utilization_scale, _GPUS, among)
        for piece in collector.collect({}, span.start_ms, span.end_ms, span.end_ms):
            yield piece.records


def _labels_of(
    client: PrometheusClient,
    span: Window,
    nodes: Collection[str],
    pods: Collection[str],
    aliases: Mapping[str, str],
) -> Iterator[tuple[str, list[str]]]:
    """The labels that name these nodes on this server, each with its values that do."""
    spelled = client.listed("/api/v1/labels", _GPUS, span)

    def values_of(wanted: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
        for label in (name for key in wanted for name in spelled if name.lower() == key):
            yield label, client.listed(f"/api/v1/label/{label}/values", _GPUS, span)

    missing = set(nodes)
    for label, values in values_of(PLACE_LABELS):
        names = NodeNames(missing)
        named = {value: names.of_host(_host(label, value, aliases)) for value in values}
        if ours := sorted(value for value, found in named.items() if found):
            yield label, ours
        if not (missing := missing.difference(*named.values())):
            return
    for label, values in values_of(POD_LABELS if pods else ()):
        if ours := sorted(set(values) & set(pods)):
            yield label, ours


def _host(label: str, value: str, aliases: Mapping[str, str]) -> str:
    """The name by which the ledger will look for the node of a series with this label."""
    host = host_of_instance(value) if label.lower() == "instance" else value
    alias = closest(aliases, host)
    return host if alias is None else aliases[alias]
