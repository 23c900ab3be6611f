"""The last day of the ledger, for Prometheus. What is unknown has no sample."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fastapi import APIRouter, Request, Response
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpuledger.billing.budgets.model import Standing, needs_prices
from gpuledger.ledger import lines
from gpuledger.ledger.question import Question
from gpuledger.ledger.results import LEAVES, Report
from gpuledger.records.times import DAY_MS
from gpuledger.render.text import printable
from gpuledger.service import health
from gpuledger.service.middleware import ViewerScope
from gpuledger.service.scope import Scope

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_EDGES = {
    "start": "The start of the window that the ledger's gauges cover.",
    "end": "The end of that window. If it falls behind, nothing is being collected.",
}
router = APIRouter()


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request, scope: ViewerScope) -> Response:
    """Gauges of the last 24 hours of records that you may see, in Prometheus's text format.

    An admin also gets the service's own metrics, even while the store is empty or unreadable.
    """
    ledger = scope.keep("metrics", lambda: _exposition(scope))
    own = health.exposition(request, ledger_readable=True)
    return Response(ledger + own, media_type=CONTENT_TYPE)


def _exposition(scope: Scope) -> bytes:
    day = Question(max(scope.extent.start_ms, scope.extent.end_ms - DAY_MS))
    registry = CollectorRegistry()
    report = scope.overview(replace(day, by=("team",))).report
    can_count = scope.has_prices or not needs_prices(scope.config)
    standings = scope.budgets(Question()).standings if can_count else []
    registry.register(LedgerMetrics(report, standings))
    return generate_latest(registry)


@dataclass(frozen=True, eq=False)
class LedgerMetrics(Collector):
    report: Report
    standings: list[Standing]

    def collect(self) -> Iterator[Metric]:
        report, currency = self.report, self.report.currency
        for edge, when in (("start", report.start), ("end", report.end)):
            name = f"gpuledger_window_{edge}_timestamp_seconds"
            yield GaugeMetricFamily(name, _EDGES[edge], when.timestamp())
        seconds = _family("gpu_seconds", "GPU time on each leaf of the ledger.", "team", "line")
        cost = _family("cost", "The cost of each leaf of the ledger.", "team", "line", "currency")
        of_team = _family("team_ratio", "The ratios of each team.", "team", "ratio")
        of_all = _family("ratio", "The ratios of all that the caller may see.", "ratio")
        for name, ratio in report.total.ratios.items():
            _add(of_all, ratio, name)
        for group in report.groups:
            team, figures = group.key["team"] or "", group.figures
            for leaf in LEAVES:
                if (hours := figures.gpu_hours[leaf]) is not None and lines.measured(figures, leaf):
                    _add(seconds, hours * 3600, team, leaf)
                    _add(cost, figures.cost[leaf], team, leaf, currency)
            for name, ratio in figures.ratios.items() if team else ():
                _add(of_team, ratio, team, name)
        yield from (seconds, cost, of_all, of_team, *self._budgets())

    def _budgets(self) -> Iterator[Metric]:
        money = _family("budget", "A budget's amount, and what is spent and projected.")
        hours = _family("budget_gpu_hours", "The same for a budget in GPU-hours.")
        complete = _family(
            "budget_complete", "0 if some of a budget's period is unrecorded or unpriced."
        )
        for one in self.standings:
            owner = {
                "team": one.team or "",
                "project": one.project or "",
                "period": one.period.name,
            }
            owner |= {key: name for key in ("department", "user") if (name := getattr(one, key))}
            owner = {key: printable(name) for key, name in owner.items()}
            unit = {"unit": "gpu_hours"} if one.in_hours else {}
            complete.add_sample(complete.name, owner | unit, float(one.complete))
            family = hours if one.in_hours else money
            owner |= {} if one.in_hours else {"currency": self.report.currency}
            for part in ("amount", "spent", "projected") if one.priced else ("amount",):
                if (value := getattr(one, part)) is not None:
                    family.add_sample(family.name, owner | {"part": part}, float(value))
        yield from (money, hours, complete)


def _family(name: str, help: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"gpuledger_{name}", help, labels=labels)


def _add(family: GaugeMetricFamily, value: float | None, *labels: str) -> None:
    if value is not None:
        family.add_metric(list(map(printable, labels)), float(value))
