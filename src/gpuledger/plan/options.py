"""Reading the options that several planners share, and refusing those that do not apply."""

from collections.abc import Collection
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.ledger.question import Question
from gpuledger.parsing import quantities
from gpuledger.parsing.durations import YEAR_S, duration_s

if TYPE_CHECKING:
    from gpuledger.ingest.files import Inputs


def flag(name: str) -> str:
    """The option of a keyword: `--on-demand` of `on_demand`."""
    return f"--{name.replace('_', '-')}"


def years_of(text: str, option: str, bare_unit: str | None = None, least_days: int = 0) -> float:
    return duration_s(text, option, bare_unit=bare_unit, within=(f"{least_days}d", "15y")) / YEAR_S


def typed_prices(config: Config, **texts: str | None) -> dict[str, float]:
    """The prices of a GPU-hour that options gave. Each keyword is its option's name."""
    return {
        terms: quantities.hourly_price(text, flag(terms), config.currency)
        for terms, text in texts.items()
        if text is not None
    }


def changed(options: Any) -> list[str]:
    """The fields of a dataclass of options that are not at their defaults."""
    return [one.name for one in fields(options) if getattr(options, one.name) != one.default]


def refuse(flags: Collection[str], reason: str) -> None:
    """Refuse the first of these options, if there is any."""
    for option in flags:
        raise InputError(f"{reason}, so {option} does not apply", "Give one or the other.")


def refuse_filter_without_job(job: str | None, question: Question) -> None:
    """Refuse a window or a filter where there is no recorded job for it to choose."""
    if not job and question != Question():
        raise InputError("--where, --start and --end narrow down --job", "Add it, or drop them.")


def refuse_beside_cases(options: Any, inputs: "Inputs", question: Question) -> None:
    """Refuse any option that describes a run, since the rows of --cases do."""
    of_records = {
        "a file of records": inputs.paths is not None,
        **{flag(name): getattr(inputs, name) for name in ("cluster", "node", "covers")},
        "--start": question.start_ms is not None,
        "--end": question.end_ms is not None,
        "--where": question.where,
    }
    flags = [flag(name) for name in changed(options) if name != "cases"]
    flags += [option for option, is_given in of_records.items() if is_given]
    refuse(flags, "each row of --cases is complete")
