"""One name for each GPU model, however a source spells it."""

from collections.abc import Callable
from functools import cache

import pyarrow as pa

from gpuledger.catalog import Catalog, Gpu
from gpuledger.catalog.gpus import UNKNOWN_VARIANT
from gpuledger.store.database import Database

_SCHEMA = pa.schema(
    [
        ("spelling", pa.string()),
        ("gpu_model", pa.string()),
        ("family", pa.string()),
        ("in_catalog", pa.bool_()),
    ]
)


class Models:
    """The catalog is loaded only once some model is named."""

    def __init__(self, load_catalog: Callable[[], Catalog]) -> None:
        self._catalog = cache(load_catalog)
        self._find = cache(lambda spelling: self._catalog().find(spelling))
        self._spellings: set[str] = set()
        self._published: set[str] | None = None

    def find(self, spelling: str | None) -> Gpu | None:
        return self._find(spelling) if spelling and " + " not in spelling else None

    def name(self, spelling: str | None) -> str | None:
        """The catalog's name; a model that it lacks keeps its spelling."""
        if not spelling:
            return None
        if spelling.endswith(UNKNOWN_VARIANT):
            return spelling
        names = {gpu.name if (gpu := self.find(part)) else part for part in spelling.split(" + ")}
        name = " + ".join(sorted(names))
        self._spellings.add(name)
        return name

    def family(self, spelling: str | None) -> str | None:
        gpu = self.find(spelling)
        return gpu.family if gpu else self.name(spelling)

    def fits(self, general: str | None, exact: str | None) -> bool:
        """Whether one name may stand for the other's GPU, as `H100` does for `H100 SXM`."""
        if not (general and exact) or general == exact:
            return bool(general and exact)
        one, other = self.find(general), self.find(exact)
        if not (one and other) or one.family != other.family:
            return False
        return one.name == one.family or set(one.name.split()) < set(other.name.split())

    def is_bare_family(self, name: str) -> bool:
        gpu = self.find(name)
        return bool(gpu and gpu.family == name and all(one.name != name for one in self._catalog()))

    def of_unknown_variant(self, family: str) -> str:
        self._spellings.add(family + UNKNOWN_VARIANT)
        return family + UNKNOWN_VARIANT

    def publish(self, db: Database) -> None:
        """Make the table `models`, of the jobs' spellings and all names given out."""
        if self._published == self._spellings:
            return
        for spelling in filter(
            None, db.value("SELECT list(DISTINCT gpu_model) FROM job_nodes") or ()
        ):
            self._spellings.add(spelling)
            self.name(spelling)
        rows = [
            {
                "spelling": spelling,
                "gpu_model": self.name(spelling),
                "family": self.family(spelling),
                "in_catalog": self.find(spelling) is not None,
            }
            for spelling in sorted(self._spellings)
        ]
        self._published = set(self._spellings)
        db.share_rows("models", rows, _SCHEMA)
