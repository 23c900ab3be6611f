"""What `forecast` and `plan buy` share: options for prices and scenarios, and reading demand."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gpuledger.errors import InputError
from gpuledger.parsing import durations, quantities

if TYPE_CHECKING:
    from gpuledger.billing.forecast.outlook import Outlook, Scenario
    from gpuledger.config import Config
    from gpuledger.ingest.files import Inputs
    from gpuledger.plan.prices import Prices

OnDemand = Annotated[str | None, Option(metavar="MONEY", help="A GPU-hour rented on demand.")]
Reserved = Annotated[
    str | None, Option(metavar="MONEY", help="A reserved GPU-hour, paid whether used or not.")
]
OwnedRate = Annotated[
    float | None, Option(metavar="MONEY", help="An hour of a GPU that you own, all in.")
]
Growth = Annotated[str, Option(metavar="PERCENT", help="Of demand, a year.")]
Delivery = Annotated[str, Option(metavar="TIME", help="Until new GPUs can work.")]

_LONGEST_YEARS, _FASTEST_GROWTH = 15, 100


def years_of(text: str, option: str, bare_unit: str | None = None, least_days: int = 0) -> float:
    years = durations.duration_s(text, option, bare_unit=bare_unit) / durations.YEAR_S
    if not least_days - 1e-9 <= years * 365 <= _LONGEST_YEARS * 365:
        cure = f"Give from {least_days}d to {_LONGEST_YEARS}y."
        raise InputError(f"{option} {text!r} is out of range", cure)
    return years


def scenario_of(growth: str, delivery: str, years: float, recoverable: float = 0) -> "Scenario":
    from gpuledger.billing.forecast.outlook import Scenario

    if (yearly := quantities.change(growth, "--growth")) > _FASTEST_GROWTH:
        raise InputError(f"--growth {growth!r} is out of range", "Give at most 10,000% a year.")
    return Scenario(yearly, years_of(delivery, "--delivery"), years, recoverable)


def typed_prices(config: "Config", **texts: str | None) -> dict[str, float]:
    return {
        terms: quantities.money(text, _flag(terms), config.currency)
        for terms, text in texts.items()
        if text is not None
    }


def prices_of(
    config: "Config",
    model: str | None,
    where: Mapping[str, list[str]],
    cluster: str | None,
    typed: Mapping[str, float],
) -> tuple["Prices", list[str]]:
    """Today's rates, with the options laid over them."""
    from gpuledger.config.settings import zone_of
    from gpuledger.plan.prices import configured

    if len(chosen := where.get("cluster", [])) == 1:
        (cluster,) = chosen
    prices, notes = configured(config, model, cluster, round(time.time() * 1000), zone_of(config))
    for terms, price in typed.items():
        prices = prices.with_price(terms, price, _flag(terms))
    return prices, notes


def read_outlook(
    inputs: "Inputs",
    config: "Config",
    scenario: "Scenario",
    start: str | None,
    end: str | None,
    where: Mapping[str, list[str]],
) -> "Outlook":
    from gpuledger.billing.forecast.history import read_history
    from gpuledger.billing.forecast.outlook import make_outlook
    from gpuledger.config.settings import zone_of
    from gpuledger.ingest.files import open_inputs
    from gpuledger.ledger.question import Question

    zone = zone_of(config)
    question = Question.parse(zone, start, end, where=where)
    question.window(None)  # refuses an end before the start
    with open_inputs(inputs, config) as book:
        return make_outlook(read_history(book, question), scenario, zone)


def _flag(terms: str) -> str:
    return f"--{terms.replace('_', '-')}"
