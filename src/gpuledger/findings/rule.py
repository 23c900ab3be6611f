"""What a rule is made of, and the tables that rules read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuledger.config import Config
from gpuledger.findings.results import Unit

Row = Mapping[str, Any]
# Tables, each with a condition in SQL. It holds if any row of any of them meets its condition.
AnyRow = Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Table:
    """A table that is worked out only when a rule that runs is found to read it.

    Its SQL takes the window as $from_ms and $until_ms, and a key under `findings` in the
    configuration as $coverage or $hung.for_s.
    """

    name: str
    query: str
    reads: str
    empty_unless: AnyRow | None = None  # a cheap sign that it may have rows
    columns: str = ""  # in SQL; with them, a table that is known to be empty costs no query
    is_view: bool = False


class Fact(NamedTuple):
    """A column of a rule's query, shown as evidence unless it is null.

    `label` is a sentence without its stop, with {} for the value and {s} for a plural's ending.
    One that begins with a comma or a space goes on from the label before it. An empty one is
    for JSON alone.
    """

    name: str
    label: str
    unit: Unit
    test: str | None = None
    threshold: str | None = None  # a key of the rule's thresholds


class Need(NamedTuple):
    """The data without which a rule is listed as not checked."""

    rows: AnyRow
    words: str


class Later(NamedTuple):
    """How a habit's later runs are judged, in SQL over a job's row of `job_facts`.

    A run that is `judged`, and has no finding of the kind, is clean. `useful_s` measures the work
    that it got done, which tells how much waste it has left under the threshold; NULL means none.
    """

    judged: str = "false"
    useful_s: str = "other_s + effective_s - coalesce(hung_s, 0)"
    reads: str = ""
    splits: bool = False  # the fix makes several smaller runs of one


def clear_of(*kinds: str) -> str:
    """SQL that holds if a job has no finding of these kinds."""
    return "NOT (" + " OR ".join(f"has(claimed_by, '{kind}')" for kind in kinds) + ")"


# A job's mean from Jobstats covers it, but shows nothing of what happened when.
SAMPLED = "covered AND dip_s IS NOT NULL"


@dataclass(frozen=True, eq=False)
class Rule:
    """One kind of finding. It runs if it has what it `needs`, and there are `suspects`.

    `query` reads the tables named in `reads`: those of tables.py, facts.py and the ledger, and its
    own `tables`. All its SQL takes its thresholds as $name. The query may ask
    `has(claimed_by, 'kind')` of a job, about the rules before it.

    It gives a row for each job at fault, with `job_key`, its facts, and the GPU-seconds to claim:
    `idle_s`, `busy_s` and `effective_s` from those lines of the ledger, and `any_s` from whichever
    is left but effective. Rows with one `subject` make one finding. A row without a job has a
    `subject` and a `cluster`, and may have `node`, `gpu_model`, `free_s`, `rate` and `commitment`.
    """

    kind: str  # for programs and the configuration
    name: str  # for people
    cause: str
    summary: str
    needs: Need
    reads: str
    query: str
    facts: tuple[Fact, ...]
    action: Callable[[Row], str]
    suspects: AnyRow = field(default_factory=dict)  # without these the query can find nothing
    tables: tuple[Table, ...] = ()
    later: Later = field(default_factory=Later)
    of_pools: bool = False  # it neither claims a job's time nor bears on a rule that does
    operators: bool = False  # it is the operator's to fix, not the job's owner's
    whole_window: bool = False  # it cannot be checked where --where leaves out days

    def limits(self, config: Config) -> dict[str, Any]:
        """The thresholds that its SQL, evidence and action may name."""
        thresholds = config.findings
        shared = {"target_mfu": thresholds.low_mfu.target, **vars(config.power)}
        return {**shared, **vars(thresholds.samples), **vars(getattr(thresholds, self.kind))}


def setting(row: Row, slurm: str | None, kubernetes: str) -> str:
    """How to do it, in brackets, for the finding's scheduler; for both where that is unknown."""
    ways = {"Slurm": slurm, "Kubernetes": kubernetes}
    named = [
        f"{name}: {way}" for name, way in ways.items() if way and row["scheduler"] in (name, None)
    ]
    return f" ({'; '.join(named)})" if named else ""


def other_model(row: Row) -> str:
    """How to ask for another model of GPU."""
    return setting(row, "`--gres=gpu:<type>:1`", "a `nodeSelector` on `nvidia.com/gpu.product`")


def some_job(condition: str) -> AnyRow:
    """Holds if a job with telemetry, a log or serving metrics meets the condition."""
    return {"measured_jobs": condition}


TELEMETRY = Need(some_job("judged_s > 0"), "telemetry that tells each job's GPUs apart")
TRAINING_TELEMETRY = Need(
    some_job("logged OR (trains AND judged_s > 0)"),
    "a training log, or telemetry of jobs of kind train",
)
WAITS = Need(
    {"pools": "maybe_held_s + unknown_s = 0 AND $knows_waits"},
    "a node listing, and jobs with their submit times",
)
