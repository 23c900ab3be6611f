"""Every route and metric of the service, from the routes' own parameters and docstrings."""

import inspect
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, get_args, get_origin
from unittest import mock

from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from prometheus_client.core import Metric
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from gpuledger.config import Config
from gpuledger.ledger.results import LINES, RATIOS, Figures, Group, Report
from gpuledger.service import health
from gpuledger.service.app import ROUTERS, make_app
from gpuledger.service.errors import MOST_ROWS
from gpuledger.service.metrics import LedgerMetrics
from gpuledger.service.parameters import FILTER_KEYS, Listed, Parameters
from gpuledger.service.rounds import PartHealth
from scripts.reference._markdown import table

# The command whose JSON each route of the API gives.
_COMMANDS = {name: name for name in ("report", "job", "findings", "bill", "budgets", "now")}
_COMMANDS["jobs"] = "job with no id"
_INTRODUCTION = """\
# HTTP API

[`gpuledger service`](../service.md) and [`gpuledger dashboard`](../dashboard.md) serve a read-only
JSON API, metrics for Prometheus, and the dashboard's pages. This asks for each team's last week:

```sh
curl -H "Authorization: Bearer $TOKEN" \\
  'http://127.0.0.1:8650/api/v1/report?last=7d&by=team'
```

## Who may call it

Every route needs a sign-in, unless it says that anyone may call it. A program sends
[a token](../access.md#tokens) as above. Each answer holds only what the caller may see: a user's
own jobs, a lead's teams, or everything for an admin. [Access](../access.md) has the rules.

`gpuledger demo --dashboard` needs no token, so you can try the API there. Only the service has
`/healthz` and `/api/v1/health`; a dashboard answers them with 404.

## Errors

The API refuses a request with `{"cause": "…", "cure": "…"}`: what is wrong, and what to do.
A browser gets the same words as a page.
"""
_ERRORS = {
    "400": f"A parameter is wrong or unknown, or the answer would list over {MOST_ROWS:,} jobs "
    "or groups. An answer is never cut short.",
    "401": "You are not signed in.",
    "403": "You asked about another team or user, or for something that only an admin may see. "
    "A host name that is not allowed, or a form from another site, gets this as plain text.",
    "404": "There is no such route, or no such job among those that you may see. It also means "
    "that the store is empty, or that there is no rate to bill by.",
    "405": "The route does not take this method.",
    "413": "A form is too long.",
    "500": "The server has a fault. Its log has the cause.",
    "503": "The store is damaged or cannot be used, or no scheduler is connected or answers.",
}
_PAGING = "An answer's `page` has `offset`, `limit`, and the `total` number of rows."
_LABELS = """\
A figure that is unknown has no sample. `line` is a leaf of [the ledger](../ledger.md), and `ratio`
is one of [its ratios](json.md#ratios). `team` is empty for time that is no team's. A budget's
`part` is `amount`, `spent` or `projected`. A budget has `department` and `user` only if it names
them, and `unit` only if it is in GPU-hours."""
_OWN = """\
Only `gpuledger service` has these, and only an admin sees them. `part` is one of
[the service's parts](../service.md#parts). The usual `process_…` metrics give its CPU time, memory
and open files."""


def page() -> str:
    assert _ERRORS.keys() == _statuses(), "the errors listed are not those that are raised"
    groups: dict[str, list[str]] = {"JSON API": [], "Health and metrics": [], "Pages": []}
    groups |= {"Forms and signing in": [], "For the command line": []}
    groups["Health and metrics"].append(
        f"### GET /healthz\n\n{inspect.getdoc(health.Probes)}\n\nAnyone may call it."
    )
    for route in _routes():
        groups[_group_of(route)].append(_route(route))
    groups["Health and metrics"] += [
        f"### The ledger's metrics\n\n{_LABELS}\n\n{_metrics(_ledger_metrics())}",
        f"### The service's metrics\n\n{_OWN}\n\n{_metrics(_service_metrics())}",
    ]
    window = {n: field for n, field in Parameters.model_fields.items() if n not in FILTER_KEYS}
    parts = [
        _INTRODUCTION.strip(),
        table(["Status", "Cause"], _ERRORS.items()),
        "## Shared parameters\n\n### Window and filters",
        f"{_parameters(window)}\n- {', '.join(f'`{key}`' for key in FILTER_KEYS)}: "
        "Keep only this value of [the key](../commands.md#keys), as `--where` does. "
        "Repeat one for several values.",
        f"### Paging and CSV\n\n{_PAGING}\n\n{_parameters(Listed.model_fields)}",
    ]
    for title, texts in groups.items():
        parts += [f"## {title}", *texts]
    return "\n\n".join(parts)


def _statuses() -> set[str]:
    sources = (file.read_text("utf-8") for file in Path(health.__file__).parent.glob("*.py"))
    return set(re.findall(r"(?:Refusal|__init__)\(\s*(\d{3}),", "".join(sources)))


def _routes() -> list[APIRoute]:
    """Newer FastAPIs leave a router's routes out of the application's list, and older ones copy."""
    listed = [route for router in (*ROUTERS, health.router) for route in router.routes]
    routes = [one for one in (*listed, *make_app(Config()).routes) if isinstance(one, APIRoute)]
    return list({route.endpoint: route for route in routes}.values())


def _group_of(route: APIRoute) -> str:
    module = route.endpoint.__module__.rpartition(".")[2]
    if module in ("health", "metrics"):
        return "Health and metrics"
    if route.path.startswith("/api/"):
        return "JSON API" if route.methods == {"GET"} else "For the command line"
    is_page = route.methods == {"GET"} and (module != "login" or "." in route.path)
    return "Pages" if is_page else "Forms and signing in"


def _route(route: APIRoute) -> str:
    assert route.description, f"{route.path} has no docstring"
    fields: dict[str, FieldInfo] = {}
    shared = []
    for parameter in route.dependant.query_params:
        model = parameter.field_info.annotation
        if not (inspect.isclass(model) and issubclass(model, BaseModel)):
            fields[parameter.name] = parameter.field_info
            continue
        fields |= model.model_fields
        for base, words in (Parameters, "window and filters"), (Listed, "paging and CSV"):
            if issubclass(model, base):
                shared.append(f"[{words}](#{words.lower().replace(' ', '-')})")
                fields = {
                    name: one for name, one in fields.items() if name not in base.model_fields
                }
    command = _COMMANDS.get(route.path.removeprefix("/api/v1/"))
    notes = [
        command and f"Its keys are those of [{command}](json.md#{command.replace(' ', '-')}).",
        not _asks_who(route.dependant) and "Anyone may call it.",
        shared and f"It takes the parameters for {', and for '.join(shared)}.",
    ]
    heading = f"### {', '.join(sorted(route.methods))} {route.path}"
    parts = [heading, route.description, "\n".join(filter(None, notes)), _parameters(fields)]
    return "\n\n".join(filter(None, parts))


def _asks_who(dependant: Dependant) -> bool:
    return isinstance(dependant.call, HTTPBearer) or any(map(_asks_who, dependant.dependencies))


def _parameters(fields: dict[str, FieldInfo]) -> str:
    lines = []
    for name, field in fields.items():
        assert field.description, f"the parameter {name} has no description"
        facts = [", ".join(f"`{choice}`" for choice in _choices(field.annotation))]
        if field.is_required():
            facts.append("required")
        elif isinstance(field.default, str | int) and field.default != "":
            facts.append(f"default `{str(field.default).lower()}`")
        brackets = f" ({text})" if (text := "; ".join(filter(None, facts))) else ""
        lines.append(f"- `{name}`{brackets}: {field.description}")
    return "\n".join(lines)


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]


def _ledger_metrics() -> Iterator[Metric]:
    """Of a report and budgets in which every figure is known, so that every label shows."""
    figures = Figures(*(dict.fromkeys(names, 1.0) for names in (LINES, LINES, RATIOS)))
    now, teams = datetime.now(UTC), [Group({"team": "nlp"}, figures)]
    owner = dict.fromkeys(("team", "project", "department", "user"), "nlp")
    budgets = [
        mock.Mock(**owner, in_hours=in_hours, complete=True, amount=1, spent=1, projected=1)
        for in_hours in (False, True)
    ]
    for budget in budgets:
        budget.period.name = "2026-03"
    return LedgerMetrics(Report(now, now, "UTC", "USD", figures, groups=teams), budgets).collect()


def _service_metrics() -> Iterator[Metric]:
    part = PartHealth("compact", "ok", last_success_ms=1, last_round_s=1)
    assert all(f"`{key}`" in health.health.__doc__ for key in vars(part)), "a key is not described"
    return health.ServiceMetrics([part], ledger_readable=True).collect()


def _metrics(families: Iterator[Metric]) -> str:
    lines = []
    for family in families:
        labels = dict.fromkeys(f"`{label}`" for one in family.samples for label in one.labels)
        listed = f" Labels: {', '.join(labels)}." if labels else ""
        lines.append(f"- `{family.samples[0].name}`: {family.documentation}{listed}")
    return "\n".join(lines)
