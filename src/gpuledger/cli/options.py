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
    Argument(metavar="[FILE]...", help="Files or folders; given none, the store is read."),
]
AnyFormat = Annotated[Format, Option("--format", help="How to print the result.")]
AnyDataFormat = Annotated[DataFormat, Option("--format", help="How to print the result.")]
Output = Annotated[Path | None, Option(metavar="FILE", help="Write the result to this file.")]
By = Annotated[
    list[str] | None,
    Option(
        metavar="KEY",
        help=f"Group by {', '.join(KEYS)}. Repeat it, or join keys with commas.",
    ),
]
Where = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="Keep only this value of a --by key. May be repeated."),
]
Start = Annotated[
    str | None, Option(metavar="TIME", help="From this date or time. Default: the first record.")
]
End = Annotated[
    str | None,
    Option(metavar="TIME", help="Up to, not including, this one. Default: the last record."),
]
Month = Annotated[
    str | None, Option(metavar="YYYY-MM", help="A month of the local zone, or `last`.")
]
Compare = Annotated[
    str | None, Option(metavar="START..END", help="Set another period beside this one.")
]
Full = Annotated[
    bool, Option(help="Print every section of the report, and not only the first screen.")
]
Rate = Annotated[str | None, Option(metavar="MONEY", help="The price of a GPU-hour.")]
Timezone = Annotated[
    str | None,
    Option(metavar="ZONE", help="Of times that carry none, and of days. Default: this machine's."),
]
ConfigFile = Annotated[
    Path | None,
    Option(
        "--config",
        metavar="FILE",
        help="Default: gpuledger.yaml here, in ~/.config/gpuledger or in /etc/gpuledger.",
    ),
]
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread the work over the Ray cluster at HOST:PORT, or `auto`."),
]
Store = Annotated[
    Path | None, Option(metavar="DIR", help="The store. Default: ~/.local/share/gpuledger.")
]
Cluster = Annotated[str | None, Option(metavar="NAME", help="The cluster that the files describe.")]
Node = Annotated[
    str | None, Option(metavar="NAME", help="The host of files that name none (nvidia-smi).")
]
Covers = Annotated[
    str | None,
    Option(
        metavar="START..END",
        help="The time in which the files list every job. Default: from their first to their last.",
    ),
]
LogJob = Annotated[
    str | None,
    Option("--job", metavar="ID", help="The job of logs or traces whose names do not tell."),
]
LogModel = Annotated[
    str | None,
    Option(
        "--model",
        metavar="NAME",
        help="The model in the training logs: a preset or a config.json. Add @8192 for the "
        "sequence length.",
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
        Option(metavar="NAME", help="The GPU model of training logs that are given alone."),
    ] = None
    gpus: Annotated[
        int | None,
        Option(metavar="N", min=1, help="How many GPUs they ran on, if they do not say."),
    ] = None

    def inputs(self) -> "Inputs":
        return replace(super().inputs(), logs_alone=True)


@dataclass(frozen=True, kw_only=True)
class Live:
    """Whom to ask. Given none, those that are configured, or that this machine is set up for."""

    slurm: Annotated[bool, Option("--slurm", help="Ask Slurm.")] = False
    kubernetes: Annotated[bool, Option("--kubernetes", help="Ask Kubernetes.")] = False
    prometheus: Annotated[
        list[str] | None, Option(metavar="URL", help="Ask this Prometheus. May be repeated.")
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
