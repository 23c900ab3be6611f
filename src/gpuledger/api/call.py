"""One call of a function: its keywords as a subject takes them, and its result as a table."""

import re
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

import pyarrow as pa

from gpuledger.api import pages, values
from gpuledger.api.tables import Columns, table_of
from gpuledger.config import Config
from gpuledger.config.settings import as_options, settle, zone_of
from gpuledger.errors import InputError, Note
from gpuledger.ingest.files import Inputs
from gpuledger.ledger.question import Question
from gpuledger.render.caveats import Caveats
from gpuledger.render.document import Document
from gpuledger.render.text import printable

_Options = TypeVar("_Options")
_Value = TypeVar("_Value")
_FLAG = re.compile(
    r"""
    `[^`]*` | ^[ ]+gpuledger[ ].*  # a command to type, which keeps its flags
    | (?<![\w'"/-]) --(?P<name>[a-z][a-z0-9-]*)
      (?:[ ](?: (?P<quoted>'[^']*')
              | (?P<value>(?:(?:[a-z][a-z-]*)?\d|[A-Z]{2}|\w+=) [^\s;]*?) (?=[.,;:]?(?:\s|$)) ))?
    """,
    re.VERBOSE | re.MULTILINE,
)


class Call:
    """Made from a function's `locals()`. An InputError that leaves it names keywords, not flags."""

    def __init__(self, keywords: Mapping[str, Any]) -> None:
        self._given = dict(keywords)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, InputError):
            cause, cure = (in_keywords(text, self._given) for text in (error.cause, error.cure))
            InputError.__init__(error, cause, cure, file=error.file, line=error.line)

    def options(self, kind: type[_Options]) -> _Options:
        return values.options_of(kind, self._given)

    def read(self, name: str, reader: Callable[[Any, str], _Value]) -> _Value | None:
        """A keyword through a reader of `values`. None if it is not given."""
        return None if (value := self._given.get(name)) is None else reader(value, name)

    def settings(self, *, with_rate: bool = True) -> Config:
        rate = self.read("rate", values.text) if with_rate else None
        return settle(*self._places(), self.read("timezone", values.text), rate)

    def repeated(self) -> str:
        """The options by which a command in a cure reaches the same store."""
        return as_options(*self._places())

    def inputs(self) -> Inputs:
        return Inputs(self.read("files", values.paths), **self._texts("cluster", "node", "covers"))

    def inputs_with_logs(self) -> Inputs:
        """For a function whose `job`, `model`, `gpu` and `gpus` describe training logs."""
        gpus, of_logs = self.read("gpus", values.whole), self._texts("job", "model", "gpu")
        return replace(self.inputs(), logs_alone="gpus" in self._given, gpus=gpus, **of_logs)

    def question(self, settings: Config, *, whole_month: bool = False) -> Question:
        start, end = self.read("start", values.moment), self.read("end", values.moment)
        by, where = self.read("by", values.texts), self.read("where", values.conditions)
        month, zone = self.read("month", values.text), zone_of(settings)
        return Question.parse(zone, start, end, by, where, month, whole_month=whole_month)

    def result(
        self,
        document: Document,
        columns: Columns | pa.Table,
        *,
        fuller: Callable[[], Document] | None = None,
        notice: str | None = None,
    ) -> pa.Table:
        """The document's rows with these types, or this table; with its page and its warnings.

        `fuller` makes the page's document, when it is first wanted, if that is not this one.
        """
        table = table_of(document.rows(), columns) if isinstance(columns, dict) else columns
        pages.attach(table, fuller or (lambda: document))
        caveats = Caveats(document.warnings or ())
        for text in filter(None, [notice, *caveats.grave]):
            warnings.warn(in_keywords(text, self._given), UserWarning, stacklevel=3)
        if caveats.notes:
            warnings.warn(in_keywords(caveats.notes, self._given), Note, stacklevel=3)
        return table

    def tell(self, text: str) -> None:
        """Say how long work goes, on standard error."""
        print(printable(in_keywords(text, self._given)), file=sys.stderr)

    def _texts(self, *names: str) -> dict[str, Any]:
        return {name: self.read(name, values.text) for name in names}

    def _places(self) -> tuple[Path | None, Path | None]:
        store = self.read("store", values.path) if self._given.get("store") != "" else None
        return self.read("config", values.path), store


def in_keywords(text: str, keywords: Collection[str]) -> str:
    """A message of the command line, with `on_demand=4` in place of `--on-demand 4`."""

    def reworded(match: re.Match[str]) -> str:
        name, value = (match["name"] or "").replace("-", "_"), match["value"]
        if name not in keywords:
            return match[0]
        if match["quoted"]:
            return f"{name}={match['quoted']}"
        if not value:
            return f"`{name}`"
        if name == "where" and "=" in value:
            return "where={{{!r}: {!r}}}".format(*value.split("=", 1))
        shown = value if re.fullmatch(r"[0-9]+([.][0-9]+)?", value) else repr(value)
        return f"{name}={shown}{',' * text.startswith(' --', match.end())}"

    return _FLAG.sub(reworded, text)
