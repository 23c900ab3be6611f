"""Which time the records vouch for, which they do not, and how to fill it."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from zoneinfo import ZoneInfo

import pyarrow as pa

from gpuledger.config import Config
from gpuledger.ledger.periods import moment_text, period_text
from gpuledger.records.covers import COVERS
from gpuledger.records.times import (
    DAWN_MS,
    DUSK_MS,
    HOUR_MS,
    Window,
    clipped,
    joined,
    overlap,
    without,
)
from gpuledger.store.database import Database
from gpuledger.store.expired import Expired
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import Transaction

_SPANS = pa.schema({"cluster": pa.string(), "start_ms": pa.int64(), "end_ms": pa.int64()})
_SERVER = r"^collect/cursor/prometheus .*?(https?://\S+)"  # in the keys of the store's state
_SAMPLED = "SELECT DISTINCT cluster, start_ms, end_ms FROM lanes WHERE infers"
_LISTED = """
    SELECT DISTINCT cluster, start_ms, end_ms FROM capacity WHERE gpus > 0
        AND (basis <> 'telemetry' OR cluster NOT IN (SELECT cluster FROM lanes WHERE infers))"""
_IN_USE = """
    SELECT cluster, min(start_ms) AS start_ms, max(end_ms) AS end_ms
    FROM (SELECT cluster, start_ms, end_ms FROM holdings
        UNION ALL SELECT cluster, start_ms, end_ms FROM lanes)
    GROUP BY cluster"""


@dataclass(frozen=True, order=True)
class Gap:
    """Time of a cluster that no span covers. '' is the cluster that has no name."""

    span: Window
    cluster: str

    @property
    def length_ms(self) -> int:
        return self.span.end_ms - self.span.start_ms


class Recorded:
    """Each cluster's spans of complete job records, also as the table `recorded_spans`."""

    def __init__(self, db: Database, store: Snapshot, config: Config, zone: ZoneInfo) -> None:
        self._db, self._store, self._config, self._zone = db, store, config, zone
        self._of_files = isinstance(store, Transaction) and not store.durable
        expired = Expired.of(store.manifest)
        # A frozen row cannot be cut, so one that is partly unrecorded is wholly so.
        self._spans = {
            cluster: [
                whole
                for span in spans
                for whole in [
                    Window(expired.row_end_ms(span.start_ms), expired.row_start_ms(span.end_ms))
                ]
                if whole.start_ms < whole.end_ms
            ]
            for cluster, spans in self._by_cluster("FROM recorded").items()
        }
        self._publish()

    def assume_whole(self) -> None:
        """Take all time to be recorded, as a bill that was closed before spans were kept did."""
        rows = self._db.rows("SELECT DISTINCT cluster FROM node_names")
        self._spans = {row["cluster"]: [Window(DAWN_MS, DUSK_MS)] for row in rows}
        self._publish()

    def edges_ms(self, window: Window) -> list[int]:
        """The moments inside the window at which a span starts or ends."""
        spans = (span for spans in self._spans.values() for span in spans)
        edges_ms = {edge_ms for span in spans for edge_ms in (span.start_ms, span.end_ms)}
        return sorted(ms for ms in edges_ms if window.start_ms < ms < window.end_ms)

    @property
    def end_ms(self) -> int | None:
        """The last moment that any span covers."""
        return max((spans[-1].end_ms for spans in self._spans.values() if spans), default=None)

    @cached_property
    def is_exact(self) -> bool:
        """Whether there are spans, and each was collected or stated."""
        bases = set(self._store.read_all("covers", COVERS)["basis"].to_pylist())
        return bool(bases) and "inferred" not in bases

    def touches(self, window: Window) -> bool:
        """Whether any span, job or sample lies in the window."""
        spans = (span for spans in self._spans.values() for span in spans)
        return any(overlap(span, window) for span in spans) or bool(
            self._db.value(
                """SELECT EXISTS (FROM holdings WHERE start_ms < $end AND end_ms > $start)
                    OR EXISTS (FROM lane_days WHERE first_ms <= $end AND last_ms > $start)""",
                {"start": window.start_ms, "end": window.end_ms},
            )
        )

    def within(self, window: Window) -> list[tuple[Window, str]]:
        """What the spans cover of the window, each part with its cluster."""
        spans = self._spans.items()
        return sorted((part, cluster) for cluster, own in spans for part in clipped(own, window))

    def gaps(
        self, window: Window, clusters: Collection[str] = (), *, even_unused: bool = False
    ) -> list[Gap]:
        """The time in the window at which a cluster was there, and its records are not.

        A cluster is there while it has listed GPUs. With none, it is there for all of a window
        that its use touches, or with `even_unused` for all of any. With telemetry alone, its
        records are its samples; the ledger's rows tell of holes in those. `clusters` are named as
        `--where` names them; by default, all.
        """
        gaps = []
        for cluster in self.clusters:
            if clusters and (cluster or "unknown") not in clusters:
                continue
            there, used = (
                clipped(of.get(cluster, ()), window) for of in (self._listed, self._in_use)
            )
            if not there and (used or (even_unused and cluster not in self._listed)):
                there = [window]
            known = joined([*self._spans.get(cluster, ()), *self._sampled.get(cluster, ())])
            gaps += [Gap(rest, cluster) for span in there for rest in without(span, known)]
        return sorted(gaps)

    @property
    def clusters(self) -> set[str]:
        return self._listed.keys() | self._in_use.keys()

    def latest_start_ms(self, before_ms: int) -> int | None:
        """Where the last stretch begins in which some cluster's records never break off."""
        whole = joined(chain(*self._spans.values(), *self._sampled.values()))
        return max((span.start_ms for span in whole if span.start_ms < before_ms), default=None)

    def describe(self, gaps: list[Gap]) -> str:
        """Such as `2026-03-01..2026-03-02 and 2026-03-09..2026-04-01 of alpha`."""
        named = len(self.clusters) > 1
        texts = [
            period_text(gap.span, self._zone) + f" of {gap.cluster or 'unknown'}" * named
            for gap in gaps[:3]
        ]
        texts += [f"{len(gaps) - 3:,} more"] * (len(gaps) > 3)
        return " and ".join(filter(None, [", ".join(texts[:-1]), texts[-1]]))

    def cure(self, gaps: list[Gap], options: str | None = None) -> str:
        """The commands that fill all these gaps.

        `options`, such as ` --store DIR`, are those of the command line that is being refused. Its
        user is also told the addresses of servers, and gets each command on a line of its own.
        """
        if self._of_files:  # a stated span takes the place of what they show
            spans = [*(gap.span for gap in gaps), *chain(*self._spans.values())]
            covers = f"--covers {period_text(_around(spans), self._zone)}"
            return f"Add the records of that time. If nothing is missing, say so with {covers}."
        rest = f" --timezone {self._zone.key}" * (self._config.timezone is not None)
        rest += options or ""
        fills: dict[str, str] = {}
        states, fill = [], ""
        for cluster in dict.fromkeys(gap.cluster for gap in sorted(gaps)):
            span = _around([gap.span for gap in gaps if gap.cluster == cluster])
            named = f" --cluster {shlex.quote(cluster)}" * bool(cluster)
            states.append(f"import --covers {period_text(span, self._zone)}{named}")
            if (source := self._back_fill_options(cluster, options is not None)) is not None:
                start = moment_text(span.start_ms, self._zone)
                fills.setdefault(source, f"collect{source} --start {start}")
            else:
                fill = "Import the records of that time. "

        def listed(commands: Iterable[str]) -> str:
            if options is None:
                return " " + " and ".join(f"`gpuledger {one}{rest}`" for one in commands) + ". "
            return ":" + "".join(f"\n  gpuledger {one}{rest}" for one in commands) + "\n"

        fill += f"Back-fill it with{listed(fills.values())}" if fills else ""
        return f"{fill}If nothing is missing, say so with{listed(states)}".rstrip()

    def _back_fill_options(self, cluster: str, with_addresses: bool) -> str | None:
        """None where no live source that keeps the past has been read."""
        query = "SELECT list(DISTINCT source) FROM holders WHERE cluster = ?"
        sources = self._db.value(query, [cluster]) or []
        if "kube_state" in sources or cluster in self._sampled:
            urls = sorted(
                {*re.findall(_SERVER, "\n".join(self._store.manifest.state), re.MULTILINE)}
            )
            if urls and self._config.collect.prometheus:
                return ""
            shown = urls if with_addresses else ["URL"] * bool(urls)
            return "".join(f" --prometheus {shlex.quote(url)}" for url in shown) or None
        query = "SELECT bool_or(collected) FROM recorded WHERE cluster = ?"
        is_slurm = "kubernetes" not in sources and self._db.value(query, [cluster])
        return " --slurm" if is_slurm else None

    @cached_property
    def _sampled(self) -> dict[str, list[Window]]:
        return self._by_cluster(_SAMPLED)

    @cached_property
    def _listed(self) -> dict[str, list[Window]]:
        return self._by_cluster(_LISTED)

    @cached_property
    def _in_use(self) -> dict[str, list[Window]]:
        return self._by_cluster(_IN_USE)

    def _by_cluster(self, query: str) -> dict[str, list[Window]]:
        spans = defaultdict(list)
        for row in self._db.rows(query):
            spans[row["cluster"]].append(Window(row["start_ms"], row["end_ms"]))
        return {cluster: joined(own) for cluster, own in spans.items()}

    def _publish(self) -> None:
        rows = (
            {"cluster": cluster, "start_ms": span.start_ms, "end_ms": span.end_ms}
            for cluster, spans in self._spans.items()
            for span in spans
        )
        self._db.share_rows("recorded_spans", rows, _SPANS)


def is_notable(gaps: Iterable[Gap], window: Window) -> bool:
    """The moments between one source's last reading and another's are not worth a word."""
    least_ms = min(HOUR_MS, (window.end_ms - window.start_ms) / 20)
    return sum(gap.length_ms for gap in gaps) > least_ms


def _around(spans: Collection[Window]) -> Window:
    """From the first to the last, in whole seconds."""
    start_ms, end_ms = min(span.start_ms for span in spans), max(span.end_ms for span in spans)
    return Window(start_ms // 1000 * 1000, -(-end_ms // 1000) * 1000)
