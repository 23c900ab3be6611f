"""Which GPU model each node and device had, and when.

Listings, the driver and jobs give sightings, from which come a node's eras. The driver's word holds
while it reports. At other times the latest sighting does, and the first one holds backwards.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from gpuledger.ledger.resolve.models import Models
from gpuledger.ledger.resolve.tables import VARIANTS
from gpuledger.records.times import DAWN_MS, DUSK_MS, HOUR_MS
from gpuledger.store.database import Database

Node = tuple[str, str]  # cluster, name
Row = dict[str, Any]

_NODE_JOBS = """
    CREATE TEMP TABLE IF NOT EXISTS node_jobs AS
    SELECT cluster, unnest(nodes) AS node, gpu_model, start_ms,
        coalesce(end_ms, dusk_ms()) AS end_ms
    FROM known_runs WHERE start_ms IS NOT NULL AND NOT runaway AND gpus IS DISTINCT FROM 0
    ORDER BY cluster, node"""
_JOBS_BETWEEN = """
    SELECT start_ms, end_ms, gpu_model FROM node_jobs
    WHERE cluster = ? AND node = ? AND end_ms > ? AND start_ms < ?"""

# The columns of `lane_models` that samples are judged by, and the catalog's name for each.
RATINGS = {
    "tensor_clock_mhz": "tensor_clock_mhz",
    "rated_power_w": "power_w",
    "resting_w": "resting_w",
}

_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("lane", "start_ms", "end_ms"), pa.int64()),
        "gpu_model": pa.string(),
        **dict.fromkeys(RATINGS, pa.float64()),
    }
)
# The stretches in which a lane reported one model, or none, with no gap of over a day.
_REPORTS = """
    WITH days AS (
        SELECT lane, gpu_model, floor_to(d.first_ms, day_ms()) AS day_ms,
            min(d.first_ms) AS first_ms, max(d.last_ms) AS last_ms
        FROM stored_sample_days d JOIN lane_series USING (series) JOIN series_slots USING (series)
        GROUP BY ALL
    ), steady AS (
        -- Most lanes have one stretch, which needs no sorting: they report every day, and no day's
        -- readings begin at a later time of day than any day's end.
        SELECT lane, min(gpu_model) AS gpu_model, min(days.first_ms) AS first_ms,
            max(days.last_ms) AS last_ms, min(days.day_ms) AS day_ms
        FROM days GROUP BY lane
        HAVING (count(days.gpu_model) = 0
                OR count(days.gpu_model) = count(*) AND min(days.gpu_model) = max(days.gpu_model))
            AND count(*) = (max(days.day_ms) - min(days.day_ms)) // day_ms() + 1
            AND max(days.first_ms - days.day_ms) <= min(days.last_ms - days.day_ms)
    ), marked AS (
        SELECT *, coalesce(lag(gpu_model) OVER earlier IS DISTINCT FROM gpu_model
            OR first_ms > lag(last_ms) OVER earlier + day_ms(), true) AS begins
        FROM days ANTI JOIN steady USING (lane)
        WINDOW earlier AS (PARTITION BY lane ORDER BY first_ms, gpu_model)
    ), stretches AS (
        SELECT lane, gpu_model, min(first_ms) AS first_ms, max(last_ms) AS last_ms,
            min(day_ms) AS day_ms
        FROM (SELECT *, sum(begins::INT) OVER (PARTITION BY lane ORDER BY first_ms, gpu_model) AS n
            FROM marked)
        GROUP BY lane, gpu_model, n
        UNION ALL FROM steady
    )
    SELECT cluster, node, slot, infers, lane, s.gpu_model, s.first_ms, s.last_ms,
        coalesce(d.usual_ms, 0) AS usual_ms
    FROM stretches s JOIN lanes USING (lane) LEFT JOIN lane_days d USING (lane, day_ms)
    ORDER BY s.first_ms, lane, s.gpu_model"""
# The stretches in which a node's jobs named one model.
_OF_JOBS = """
    SELECT cluster, node, gpu_model, min(start_ms) AS first_ms, max(end_ms) AS last_ms FROM (
        SELECT *, row_number() OVER (PARTITION BY cluster, node ORDER BY start_ms, gpu_model)
            - row_number() OVER (PARTITION BY cluster, node, gpu_model ORDER BY start_ms) AS n
        FROM (
            SELECT cluster, unnest(nodes) AS node, gpu_model, start_ms,
                coalesce(end_ms, start_ms) AS end_ms
            FROM known_runs WHERE gpu_model IS NOT NULL AND start_ms IS NOT NULL AND NOT runaway)
        SEMI JOIN unnamed_nodes USING (cluster, node))
    GROUP BY cluster, node, gpu_model, n"""
# The same, as long as each node's jobs name just one.
_OF_ALL_JOBS = """
    SELECT cluster, node, gpu_model, min(first_ms) AS first_ms, max(last_ms) AS last_ms
    FROM job_nodes SEMI JOIN unnamed_nodes USING (cluster, node)
    WHERE gpu_model IS NOT NULL AND started AND NOT runaway GROUP BY ALL"""
_NODES = pa.schema({"cluster": pa.string(), "node": pa.string()})


@dataclass(frozen=True)
class Sighting:
    """A stretch in which a listing, the driver or jobs showed one model."""

    first_ms: int
    last_ms: int
    gpu_model: str
    by_driver: bool = False
    stated: bool = False  # a nodes table gives `first_ms` as the date
    lead_ms: int = 0  # how long before `first_ms` the first sample may stand for


class Era(NamedTuple):
    start_ms: int
    end_ms: int
    gpu_model: str | None


class Eras:
    """Dates the changes of a node's hardware."""

    def __init__(self, db: Database, models: Models) -> None:
        self._db, self._models = db, models

    def of_node(
        self, node: Node, listed: Sequence[Sighting], seen: Sequence[Sighting]
    ) -> list[Era]:
        """Eras that cover all time. `seen` are those of single GPUs or jobs, and may overlap."""
        listed, seen = self._joined(listed), self._joined(self._side_by_side(seen))
        if len(seen) == 1 and self._listing_says_more(listed, seen[0]):
            seen = []
        kept = [one for one in listed if not self._overruled(one, seen)]
        sightings = self._joined([*kept, *seen])
        edges_ms = [DAWN_MS]
        for old, new in pairwise(sightings):
            after_ms = old.last_ms if old.last_ms <= new.first_ms else old.first_ms
            change_ms = new.first_ms if new.stated else self.change_ms(node, after_ms, new, old)
            edges_ms.append(max(change_ms, edges_ms[-1]))
        names: list[str | None] = [one.gpu_model for one in sightings]
        eras = map(Era, edges_ms, [*edges_ms[1:], DUSK_MS], names or [None])
        return [era for era in eras if era.start_ms < era.end_ms]

    def change_ms(
        self, node: Node, after_ms: int, new: Sighting, old: Sighting | None = None
    ) -> int:
        """When the hardware changed, between `after_ms` and a new sighting.

        Nobody changes cards under a running job, and a job may name the model that it got.
        """
        self._db.run(_NODE_JOBS)
        jobs = self._db.rows(_JOBS_BETWEEN, [*node, after_ms, new.first_ms])

        def names(one: Sighting | None, other: Sighting | None, spelling: str | None) -> bool:
            name = self._models.name(spelling)
            fits = [bool(s and self._models.fits(name, s.gpu_model)) for s in (one, other)]
            return bool(old) and fits == [True, False]

        of_old = [job["end_ms"] for job in jobs if names(old, new, job["gpu_model"])]
        ended_ms = [job["end_ms"] for job in jobs if job["end_ms"] < new.first_ms]
        earliest_ms = max([after_ms, *(ms for ms in of_old if ms < new.first_ms)])
        starts_ms = [
            job["start_ms"]
            for job in jobs
            if job["start_ms"] >= earliest_ms
            and (job["end_ms"] >= new.first_ms or names(new, old, job["gpu_model"]))
        ]
        return int(min(starts_ms, default=max([after_ms, new.first_ms - new.lead_ms, *ended_ms])))

    def _side_by_side(self, seen: Sequence[Sighting]) -> list[Sighting]:
        """Sightings that do not overlap; models that were there at once make a mixed one."""
        if len({one.gpu_model for one in seen}) < 2:
            return list(seen)
        found = []
        for group in _overlapping(seen):
            first_ms, last_ms = group[0].first_ms, max(one.last_ms for one in group)
            # GPUs of a node do not begin or cease to report in the same second.
            spans = [
                (
                    first_ms if one.first_ms < first_ms + HOUR_MS else one.first_ms,
                    last_ms if one.last_ms > last_ms - HOUR_MS else one.last_ms,
                    one.gpu_model,
                )
                for one in group
            ]
            edges_ms = sorted({edge for span in spans for edge in span[:2]})
            for start_ms, end_ms in list(pairwise(edges_ms)) or [(first_ms, last_ms)]:
                names = {name for start, end, name in spans if start <= start_ms and end_ms <= end}
                exact = {n for n in names if not any(self._models.fits(n, m) for m in names - {n})}
                name = " + ".join(sorted(exact or names))
                found.append(replace(group[0], first_ms=start_ms, last_ms=end_ms, gpu_model=name))
        return found

    def _joined(self, sightings: Iterable[Sighting]) -> list[Sighting]:
        """Neighbours of one model as one. The driver tells the variant of a listing's family."""
        joined: list[Sighting] = []
        for new in sorted(sightings, key=lambda one: (one.first_ms, one.by_driver, one.gpu_model)):
            old = joined[-1] if joined else None
            by_driver = bool(old and (old.by_driver or new.by_driver))
            if old and (old.gpu_model == new.gpu_model or (by_driver and self._agree(old, new))):
                name = new if self._models.fits(old.gpu_model, new.gpu_model) else old
                last_ms = max(old.last_ms, new.last_ms)
                joined[-1] = replace(
                    old, last_ms=last_ms, gpu_model=name.gpu_model, by_driver=by_driver
                )
            else:
                joined.append(new)
        return joined

    def _agree(self, one: Sighting, other: Sighting) -> bool:
        a, b = one.gpu_model, other.gpu_model
        return self._models.fits(a, b) or self._models.fits(b, a)

    def _overruled(self, listed: Sighting, seen: Sequence[Sighting]) -> bool:
        if listed.first_ms == DAWN_MS and not listed.stated:  # a listing with no date
            return bool(seen) and not self._agree(listed, seen[0])
        return any(
            one.first_ms <= listed.first_ms <= one.last_ms and not self._agree(listed, one)
            for one in seen
        )

    def _listing_says_more(self, listed: Sequence[Sighting], seen: Sighting) -> bool:
        """As where either name is the site's own, or only some GPUs are listed or report."""
        earlier = [one for one in listed if one.first_ms <= seen.last_ms] or listed[:1]
        if not earlier:
            return False
        parts = [one.gpu_model.split(" + ") for one in (earlier[-1], seen)]
        if not all(self._models.find(name) for names in parts for name in names):
            return True
        of_listing, of_driver = ({self._models.family(name) for name in names} for names in parts)
        return max(map(len, parts)) > 1 and not of_listing.isdisjoint(of_driver)


def _overlapping(sightings: Iterable[Sighting]) -> list[list[Sighting]]:
    groups: list[list[Sighting]] = []
    last_ms = DAWN_MS
    for one in sorted(sightings, key=lambda one: (one.first_ms, one.gpu_model)):
        if not groups or (one.first_ms >= last_ms and one.first_ms > groups[-1][0].first_ms):
            groups.append([])
        groups[-1].append(one)
        last_ms = max(last_ms, one.last_ms)
    return groups


class ShownModels:
    """What telemetry showed on the nodes to which a cluster's scheduler gives each model's name."""

    def __init__(self, models: Models) -> None:
        self._models = models
        self.by_name: dict[tuple[str, str | None], set[str]] = defaultdict(set)

    def variant(self, cluster: str, name: str | None) -> str | None:
        """For a family's name: the one variant that telemetry shows on other nodes of that name."""
        shown = self.by_name.get((cluster, name)) or self.by_name.get((cluster, None), set())
        variants = {other for other in shown if other != name and self._models.fits(name, other)}
        return variants.pop() if len(variants) == 1 else name


class NodeModels:
    """`reports` are each node's rows of `_REPORTS`, and `eras` its models over all time."""

    def __init__(
        self,
        db: Database,
        models: Models,
        listed: Mapping[Node, list[Sighting]],
        shown: ShownModels,
    ) -> None:
        self._db, self._models, self.shown, self.dating = db, models, shown, Eras(db, models)
        self.reports = {} if db.is_empty("lanes") else by_node(db.rows(_REPORTS))
        seen = {node: _by_driver(reports) for node, reports in self.reports.items()}
        self._of_jobs = self._named_by_jobs([node for node in seen if not listed.get(node)])
        self.eras = {
            node: self.dating.of_node(node, listed.get(node, []), seen.get(node, []))
            for node in listed.keys() | seen.keys()
        }
        for node, sightings in seen.items():
            named = listed.get(node) or self._of_jobs.get(node, [])
            names: set[str | None] = {one.gpu_model for one in named}
            for name in names or {None}:
                shown.by_name[node[0], name] |= {one.gpu_model for one in sightings}

    def publish(self) -> None:
        """Make `lane_models`: each lane's model and its ratings, in spans that cover all time."""
        rows = [row for node in self.reports for row in self._of_lanes(node)]
        self._db.view_rows("lane_eras", rows, _SCHEMA)
        self._db.run("CREATE TABLE lane_models AS FROM lane_eras")

    def _of_lanes(self, node: Node) -> Iterator[Row]:
        eras = self.eras[node]
        if not eras[0].gpu_model:
            eras = self.dating.of_node(node, [], self._of_jobs.get(node, []))
        by_lane = defaultdict(list)
        for report in self.reports[node]:
            by_lane[report["lane"]].append(report)
        for lane, reports in by_lane.items():
            for era in eras:
                name = self._own_model(node, reports, era)
                gpu = self._models.find(name)
                ratings = {column: gpu and getattr(gpu, key) for column, key in RATINGS.items()}
                yield era._asdict() | ratings | {"lane": lane, "gpu_model": name}

    def _own_model(self, node: Node, reports: Sequence[Row], era: Era) -> str | None:
        of_node = self.shown.variant(node[0], era.gpu_model)
        own = [report["gpu_model"] for report in reports_in(reports, era) if report["gpu_model"]]
        if own and not self._models.fits(own[-1], of_node):
            return str(own[-1])
        return None if " + " in (of_node or "") else of_node

    def _named_by_jobs(self, nodes: Sequence[Node]) -> dict[Node, list[Sighting]]:
        if not nodes:
            return {}
        rows = (dict(zip(_NODES.names, node, strict=True)) for node in nodes)
        self._db.view_rows("unnamed_nodes", rows, _NODES)
        found = by_node(self._db.rows(_OF_ALL_JOBS))
        if any(len(stretches) > 1 for stretches in found.values()):
            found = by_node(self._db.rows(_OF_JOBS))
        return {
            node: [
                Sighting(row["first_ms"], row["last_ms"], str(self._models.name(row["gpu_model"])))
                for row in rows
            ]
            for node, rows in found.items()
        }


def name_variants(db: Database, models: Models, shown: ShownModels) -> pa.Table:
    """Leave no family's bare name in `capacity` and `holdings` beside one of its variants.

    As a filter or a link, that name would take in the variant too. Returns the `VARIANTS` that
    `holdings` are to take.
    """
    rows = db.rows("""
        SELECT cluster, gpu_model, true AS held, bool_or(node_id NOT IN (
            SELECT node_id FROM capacity WHERE NOT contains(gpu_model, ' + '))) AS in_use
        FROM held_nodes WHERE gpu_model IS NOT NULL GROUP BY ALL
        UNION SELECT cluster, gpu_model, false, true FROM capacity
        WHERE gpus > 0 AND gpu_model IS NOT NULL ORDER BY ALL""")
    for row in rows:
        name = row["gpu_model"]
        row["variant"] = shown.variant(row["cluster"], name) if row["held"] else name
    names = {row["variant"] for row in rows if row["in_use"]}
    for name in filter(models.is_bare_family, names):
        if any(models.family(other) == name for other in names - {name}):
            unknown = models.of_unknown_variant(name)
            db.run("UPDATE capacity SET gpu_model = ? WHERE gpu_model = ?", [unknown, name])
            rows = [row | {"variant": unknown} if row["variant"] == name else row for row in rows]
    models.publish(db)
    renamed = [row for row in rows if row["held"] and row["variant"] != row["gpu_model"]]
    return pa.Table.from_pylist(renamed, VARIANTS)


def reports_in(reports: Sequence[Row], era: Era) -> list[Row]:
    return [r for r in reports if r["first_ms"] <= era.end_ms and r["last_ms"] > era.start_ms]


def by_node(rows: list[Row]) -> dict[Node, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["cluster"], row["node"]].append(row)
    return dict(grouped)


def _by_driver(reports: Sequence[Row]) -> list[Sighting]:
    return [
        Sighting(r["first_ms"], r["last_ms"], r["gpu_model"], by_driver=True, lead_ms=r["usual_ms"])
        for r in reports
        if r["gpu_model"]
    ]
