"""Entries of the configuration that have never matched anything in the records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuledger.config.billing import Budget, Credit, Price
from gpuledger.config.rates import Rate
from gpuledger.config.section import Section
from gpuledger.ledger.book import Book
from gpuledger.ledger.node_history import node_history
from gpuledger.records.caveats import of_figure
from gpuledger.records.times import Window

_NODES_TEAMS = "SELECT list(DISTINCT team) FROM capacity"
_MOST_NAMED = 8
_KEYS = ("team", "project", "user", "job", "item", "gpu_model", "cluster", "node", "queue", "kind")


@dataclass(frozen=True)
class Unmatched:
    kind: str  # rate, tariff, price, budget, weight, quota, credit, contract, owner, outside tenant
    scope: dict[str, str]  # the names that it gives
    file: Path | None
    line: int | None

    @property
    def name(self) -> str:
        scope = " and ".join(f"{key} {value}" for key, value in self.scope.items())
        return f"the {self.kind} for {scope or 'outside tenants'}"

    @property
    def name_and_line(self) -> str:
        return f"{self.name} (line {self.line})" if self.line else self.name

    @property
    def blocks_closing(self) -> bool:
        return self.kind in ("rate", "tariff", "price")


def rates(book: Book, window: Window) -> Iterator[Unmatched]:
    """Those in force at some time in the window. A bare rate sets `rates` aside."""
    if book.of_logs_alone:  # a run's log says nothing of which GPUs the site has
        return
    config = book.config
    for number, rate in enumerate(config.rates if config.rate is None else ()):
        if rate.holds_in(window, book.zone) and not _rate_matched(book, rate, number):
            labels = {f"label {key}": value for key, value in (rate.labels or {}).items()}
            yield _entry(book, "rate", _scope(rate) | labels, "rates", number)
    for number, tariff in enumerate(config.electricity):
        if tariff.holds_in(window, book.zone) and not _matched(book, _scope(tariff), "places"):
            yield _entry(book, "tariff", _scope(tariff), "electricity", number)


def prices(book: Book, window: Window) -> Iterator[Unmatched]:
    billing = book.config.billing
    for key in ("prices", "outside_prices"):
        for number, price in enumerate(getattr(billing, key)):
            outside = key == "outside_prices"
            if price.holds_in(window, book.zone) and not _price_matched(
                book, price, outside=outside
            ):
                yield _entry(book, "price", _scope(price), "billing", key, number)
    for number, team in enumerate(billing.outside):
        if not _matched(book, {"team": team}, "owners", "usage"):
            yield _entry(book, "outside tenant", {"team": team}, "billing", "outside", number)
    for number, team in enumerate(billing.owners):
        if set(book.names.fitting("team", team)).isdisjoint(book.db.value(_NODES_TEAMS) or ()):
            yield _entry(book, "owner", {"nodes of": team}, "billing", "owners", number)
    for number, contract in enumerate(billing.contracts):
        if contract.holds_in(window, book.zone) and not (
            _matched(book, {"team": contract.team}, "owners")
            and _matched(book, contract.scope, "places")
        ):
            yield _entry(book, "contract", _scope(contract), "billing", "contracts", number)


def quotas(book: Book) -> Iterator[Unmatched]:
    for team in book.config.billing.quotas:
        if not _matched(book, {"team": team}, "owners", "usage"):
            yield _entry(book, "quota", {"team": team}, "billing", "quotas", team)


def budgets(book: Book, chosen: Sequence[Budget]) -> Iterator[Unmatched]:
    for number, budget in enumerate(book.config.budgets):
        if budget not in chosen:
            continue
        others = _scope(budget)
        is_known = not budget.department or book.names.fitting("department", budget.department)
        if not (is_known and _matched(book, others, "owners", "usage")):
            yield _entry(book, "budget", budget.owners, "budgets", number)


def weights(book: Book, budget: Budget) -> Iterator[Unmatched]:
    number = book.config.budgets.index(budget)
    for model in budget.weights:
        if not _matched(book, {"gpu_model": model}, "places"):
            yield _entry(book, "weight", {"gpu_model": model}, "budgets", number)


def credits(book: Book, chosen: Sequence[Credit]) -> Iterator[Unmatched]:
    """A credit is paid to the names that it gives, so they are never globs."""
    for number, credit in enumerate(book.config.billing.credits):
        names = {key: [name] for key, name in _scope(credit).items()}
        sources = ("owners", "usage")
        if credit in chosen and not any(book.names.ever_matched(one, names) for one in sources):
            yield _entry(book, "credit", _scope(credit), "billing", "credits", number)


def warnings(found: Sequence[Unmatched]) -> list[str]:
    """One sentence for all of them, or none."""
    if not found:
        return []
    file = found[0].file
    named = [one.name_and_line for one in found[:_MOST_NAMED]]
    named += [f"{len(found) - _MOST_NAMED} more"] if found[_MOST_NAMED:] else []
    text = (
        f"Nothing in the records has ever matched {'; '.join(named)}{f' in {file}' if file else ''}"
        f". Correct the names, or remove or date {'each' if found[1:] else 'it'}."
    )
    return [of_figure("cost", text)]


def _rate_matched(book: Book, rate: Rate, number: int) -> bool:
    source = "held" if rate.queue else "places"
    if not rate.labels:
        return _matched(book, _scope(rate), source)
    history = node_history(book)
    nodes = history.nodes_of_rate[number] if history else set()
    scope = {key: book.names.fitting(key, pattern) for key, pattern in _scope(rate).items()}
    scope["node"] = list(nodes.intersection(scope.get("node", nodes)))
    return book.names.ever_matched(source, scope)


def _price_matched(book: Book, price: Price, *, outside: bool) -> bool:
    names = book.names
    scope = {key: names.fitting(key, pattern) for key, pattern in _scope(price).items()}
    if outside:
        tenants = {
            team for one in book.config.billing.tenants for team in names.fitting("team", one)
        }
        scope["team"] = [team for team in scope.get("team", tenants) if team in tenants]
    return not scope or names.ever_matched("usage" if price.item else "held", scope)


def _matched(book: Book, scope: dict[str, str], *sources: str) -> bool:
    names = {key: book.names.fitting(key, pattern) for key, pattern in scope.items()}
    return not names or any(book.names.ever_matched(source, names) for source in sources)


def _scope(entry: Section) -> dict[str, str]:
    return {key: name for key in _KEYS if (name := getattr(entry, key, None))}


def _entry(book: Book, kind: str, scope: dict[str, str], *keys: str | int) -> Unmatched:
    location = book.config.location
    place = keys if keys in location.lines else keys[:-1]  # one entry needs no list
    return Unmatched(kind, scope, location.file, location.lines.get(place))
