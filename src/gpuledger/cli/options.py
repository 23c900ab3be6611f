"""The arguments and options that commands share.

A command names a whole group, such as `Site`, as one parameter.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from gpuledger.cli.commands import Argument, Option
from gpuledger.ledger.keys import KEYS, parse_where

if TYPE_CHECKING:
    from gpuledger.config import Config
    from gpuledger.ingest.files import Inputs
    from gpuledger.ledger.question import Question


_Options = TypeVar("_Options")


def taken(kind: type[_Options], parameters: Mapping[str, Any]) -> _Options:
    """A subject's dataclass of options, from the command's parameters of the same names."""
    given = {field.name: parameters[field.name] for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{key: v.value if isinstance(v, StrEnum) else v for key, v in given.items()})


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    html = "html"


class DataFormat(StrEnum):
    """For results that have nothing to draw."""

    table = "table"
    json = "json"
    csv = "csv"


Files = Annotated[
    list[Path] | None,
    Argument(
        metavar="[FILE]...",
        help="The files or folders to read. If you give none, the store is read.",
    ),
]
AnyFormat = Annotated[Format, Option("--format", help="The format of the result.")]
AnyDataFormat = Annotated[DataFormat, Option("--format", help="The format of the result.")]
Output = Annotated[
    Path | None,
    Option(metavar="FILE", help="Write the result to this file, and not to standard output."),
]
By = Annotated[
    list[str] | None,
    Option(
        metavar="KEY",
        help=f"Show a row for each value of a key: {', '.join(KEYS)}. For several keys, repeat it "
        "or join them with commas.",
    ),
]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=VALUE",
        help="Count only the time that has this value of a key, as in team=nlp or "
        "'team=ml-*'. The keys are those of `report --by`. Repeat it to require "
        "several keys, or to allow several values of one.",
    ),
]
Start = Annotated[
    str | None,
    Option(
        metavar="TIME",
        help="Start at this date, ISO 8601 time or epoch second. A date means its first "
        "moment. Default: the first record.",
    ),
]
End = Annotated[
    str | None,
    Option(metavar="TIME", help="Stop just before this date or time. Default: the last record."),
]
Month = Annotated[
    str | None,
    Option(
        metavar="YYYY-MM",
        help="Use this month of the local time zone, up to now, in place of --start and "
        "--end. `last` means last month.",
    ),
]
Compare = Annotated[
    str | None,
    Option(
        metavar="START..END",
        help="Compare with this other period, in hours, money and shares, and say which "
        "was better.",
    ),
]
Full = Annotated[
    bool, Option(help="Print every section of the report, and not only the first screen.")
]
Rate = Annotated[
    str | None,
    Option(
        metavar="MONEY",
        help="The price of one GPU-hour. Default: the rates in the configuration; no price "
        "is assumed.",
    ),
]
Timezone = Annotated[
    str | None,
    Option(
        metavar="ZONE",
        help="The time zone in which days begin, and in which times without a zone are "
        "read. Default: this machine's.",
    ),
]
ConfigFile = Annotated[
    Path | None,
    Option(
        "--config",
        metavar="FILE",
        help="The configuration file. Default: gpuledger.yaml in this folder, in "
        "~/.config/gpuledger or in /etc/gpuledger.",
    ),
]
Ray = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="Spread the work over the Ray cluster at this HOST:PORT. `auto` finds a running one.",
    ),
]
Store = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="The folder of the store. Default: $GPULEDGER_STORE, then `store` in the "
        "configuration, then ~/.local/share/gpuledger.",
    ),
]
Cluster = Annotated[
    str | None, Option(metavar="NAME", help="The name of the cluster that the files describe.")
]
Node = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The node that the files came from, if they do not name it, as the logs of "
        "nvidia-smi do not.",
    ),
]
Covers = Annotated[
    str | None,
    Option(
        metavar="START..END",
        help="State that the files list every job of this period, whose end is not "
        "included. Default: the period is judged from their jobs.",
    ),
]
LogJob = Annotated[
    str | None,
    Option(
        "--job",
        metavar="ID",
        help="The job that the training logs or traces belong to, if their names do not say.",
    ),
]
LogModel = Annotated[
    str | None,
    Option(
        "--model",
        metavar="NAME",
        help="The model that the logs or traces trained, if they do not say: a preset or a "
        "config.json. Add the sequence length as in llama-3-8b@8192.",
    ),
]


@dataclass(frozen=True, kw_only=True)
class Stored:
    """Which configuration and store."""

    config: ConfigFile = None
    store: Store = None

    def settings(self) -> "Config":
        from gpuledger.config.settings import settle

        return settle(**vars(self))

    def repeated(self) -> str:
        """The options by which another command reaches the same store, each after a space."""
        from gpuledger.config.settings import as_options

        return as_options(self.config, self.store)


@dataclass(frozen=True, kw_only=True)
class Site(Stored):
    timezone: Timezone = None


@dataclass(frozen=True, kw_only=True)
class PricedSite(Site):
    rate: Rate = None


@dataclass(frozen=True, kw_only=True)
class Source:
    """The files to read, and what they do not say themselves."""

    files: Files = None
    cluster: Cluster = None
    node: Node = None
    covers: Covers = None

    def inputs(self) -> "Inputs":
        from gpuledger.ingest.files import Inputs

        facts = {name: value for name, value in vars(self).items() if name != "files"}
        return Inputs(self.files or None, **facts)


@dataclass(frozen=True, kw_only=True)
class SourceWithLogs(Source):
    job: LogJob = None
    model: LogModel = None
    gpu: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The GPU model that a training log ran on, when you give the log alone. MFU "
            "needs it, unless the Meter wrote the log.",
        ),
    ] = None
    gpus: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="How many GPUs a training log ran on, when you give the log alone and it does "
            "not say.",
        ),
    ] = None

    def inputs(self) -> "Inputs":
        return replace(super().inputs(), logs_alone=True)


@dataclass(frozen=True, kw_only=True)
class Live:
    """Whom to ask. Given none, those that are configured, or that this machine is set up for."""

    slurm: Annotated[
        bool,
        Option(
            "--slurm",
            help="Ask Slurm. Default: the sources in the configuration, or the scheduler that "
            "this machine is set up for.",
        ),
    ] = False
    kubernetes: Annotated[bool, Option("--kubernetes", help="Ask Kubernetes.")] = False
    prometheus: Annotated[
        list[str] | None,
        Option(metavar="URL", help="Ask this Prometheus for GPU telemetry. May be repeated."),
    ] = None

    def settle(self, settings: "Config") -> "Config":
        from gpuledger.ingest.asking import Named

        return Named(self.slurm, self.kubernetes, self.prometheus or ()).settle(settings)


@dataclass(frozen=True, kw_only=True)
class Span:
    start: Start = None
    end: End = None

    def question(self, settings: "Config", *, whole_month: bool = False) -> "Question":
        from gpuledger.config.settings import zone_of
        from gpuledger.ledger.question import Question

        given: dict[str, Any] = vars(self) | {"where": parse_where(vars(self).get("where"))}
        return Question.parse(zone_of(settings), **given, whole_month=whole_month)


@dataclass(frozen=True, kw_only=True)
class MonthlySpan(Span):
    month: Month = None


@dataclass(frozen=True, kw_only=True)
class Filter(Span):
    where: Where = None


@dataclass(frozen=True, kw_only=True)
class MonthlyFilter(Filter):
    month: Month = None


@dataclass(frozen=True, kw_only=True)
class Grouping(MonthlyFilter):
    by: By = None
