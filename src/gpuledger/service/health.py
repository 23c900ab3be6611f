"""The service's own health: for probes, for an admin, and for Prometheus."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Receive, Scope, Send

from gpuledger.render.text import printable
from gpuledger.service.errors import Refusal
from gpuledger.service.middleware import SignedIn
from gpuledger.service.rounds import PartHealth, Rounds
from gpuledger.service.viewer import Viewer

router = APIRouter()


def status_of(parts: Sequence[PartHealth]) -> str:
    """`stuck`, `degraded` or `ok`: the first that any part gives cause for."""
    states = {part.state for part in parts}
    return "stuck" if "stuck" in states else "degraded" if "failing" in states else "ok"


@dataclass(frozen=True)
class Probes:
    """The health of `gpuledger service`, for probes, which have no token and any host name.

    The answer has only `status`. It is `ok` if no part is failing, and `degraded` if some part's
    last round failed, as when a source is down. Both come with HTTP 200, since a restart would not
    help. It is `stuck`, with 503, if some part is stuck.
    """

    app: ASGIApp
    rounds: Rounds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != "/healthz" or scope.get("method") not in ("GET", "HEAD"):
            await self.app(scope, receive, send)
            return
        status, headers = status_of(self.rounds.health()), {"Cache-Control": "no-store"}
        answer = JSONResponse({"status": status}, 503 if status == "stuck" else 200, headers)
        await answer(scope, receive, send)


def _sees_all(viewer: Viewer | None) -> bool:
    """Parts are named after servers, and their errors name files and jobs."""
    return viewer is not None and viewer.is_admin


@router.get("/api/v1/health")
def health(request: Request, viewer: SignedIn) -> Response:
    """Each part of `gpuledger service`, with its last error. Only admins may call it.

    The answer has `status` as in `/healthz`, `started_ms` and `parts`. Each part has its `name`,
    its `state` (`starting`, `ok`, `failing` or `stuck`), the numbers of `rounds` and `failures`,
    `last_success_ms`, `last_round_s`, and the `error` of its last round. Times are milliseconds
    since 1970.
    """
    if not _sees_all(viewer):
        raise Refusal(403, "the service's health is shown to admins", "Ask the operator.")
    rounds: Rounds = request.app.state.rounds
    parts = rounds.health()
    found = {"status": status_of(parts), "started_ms": rounds.started_ms}
    return JSONResponse(found | {"parts": [asdict(part) for part in parts]})


def exposition(request: Request, *, ledger_readable: bool) -> bytes:
    """The service's metrics. Empty for the dashboard alone, and for all but admins."""
    rounds: Rounds | None = getattr(request.app.state, "rounds", None)
    if rounds is None or not _sees_all(getattr(request.state, "viewer", None)):
        return b""
    registry = CollectorRegistry()
    registry.register(ServiceMetrics(rounds.health(), ledger_readable))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


@dataclass(frozen=True, eq=False)
class ServiceMetrics(Collector):
    parts: Sequence[PartHealth]
    ledger_readable: bool

    def collect(self) -> Iterator[Metric]:
        yield InfoMetricFamily(
            "gpuledger_build", "The release of gpuledger.", {"version": version("gpuledger")}
        )
        text = "0 while the store is empty or cannot be read."
        yield GaugeMetricFamily("gpuledger_ledger_readable", text, self.ledger_readable)
        rows = [_figures(part) for part in self.parts]
        for name, text in _HELP.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"gpuledger_part_{name}", text, labels=["part"])
            for part, figures in zip(self.parts, rows, strict=True):
                if (value := figures[name]) is not None:
                    family.add_metric([printable(part.name)], value)
            yield family


_HELP = {
    "up": "1 if the part's last round worked and it is not stuck. No sample before that round.",
    "stuck": "1 if the part's round has made no progress for service.stuck_s.",
    "rounds_total": "Rounds that have ended.",
    "failures_total": "Rounds that have failed.",
    "last_success_timestamp_seconds": "When a round last worked.",
    "last_round_seconds": "How long the part's last round took.",
}


def _figures(part: PartHealth) -> dict[str, float | None]:
    return {
        "up": None if part.state == "starting" else part.state == "ok",
        "stuck": part.state == "stuck",
        "rounds_total": part.rounds,
        "failures_total": part.failures,
        "last_success_timestamp_seconds": part.last_success_ms and part.last_success_ms / 1000,
        "last_round_seconds": part.last_round_s,
    }
