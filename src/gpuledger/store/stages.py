"""Steps of work in a database, each of which declares the tables that it reads and makes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Concatenate, Generic, ParamSpec

from gpuledger.store.database import Database

Arguments = ParamSpec("Arguments")


@dataclass(frozen=True, eq=False)
class Stage(Generic[Arguments]):
    """Any other table or view that the work creates is private to it."""

    work: Callable[Concatenate[Database, Arguments], None]
    reads: Sequence[str]
    makes: Mapping[str, str]  # each with its columns in SQL, which only a stage with `needs` gives
    needs: Sequence[str]  # if one of these has no rows, the work is skipped
    shared: bool  # its results are not temporary, so every branch of the database sees them

    def __call__(self, db: Database, /, *args: Arguments.args, **named: Arguments.kwargs) -> None:
        if any(map(db.is_empty, self.needs)):
            self.skip(db)
        else:
            self.work(db, *args, **named)

    def skip(self, db: Database) -> None:
        """Make the results with no rows. One whose columns are "" is left as it is."""
        kind = "TABLE" if self.shared else "TEMP TABLE"
        for name, columns in self.makes.items():
            if columns:
                db.run(f"CREATE OR REPLACE {kind} {name} ({columns})")


def stage(
    *, reads: str, makes: str | Mapping[str, str], needs: str = "", shared: bool = False
) -> Callable[[Callable[Concatenate[Database, Arguments], None]], Stage[Arguments]]:
    """Declare a function to be a stage. Names are separated by spaces."""
    made = dict.fromkeys(makes.split(), "") if isinstance(makes, str) else makes
    return lambda work: Stage(work, reads.split(), made, needs.split(), shared)


def sql_stage(
    package: str | None,
    file: str,
    *,
    reads: str,
    makes: str | Mapping[str, str],
    needs: str = "",
    shared: bool = False,
) -> Stage[...]:
    """A stage that is one .sql file. Call it with the file's variables as keywords."""

    def work(db: Database, /, **variables: object) -> None:
        db.script(package, file, **variables)

    work.__module__, work.__name__ = str(package), file
    return stage(reads=reads, makes=makes, needs=needs, shared=shared)(work)
