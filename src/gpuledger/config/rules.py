"""Rules that give jobs a kind, a team and a project."""

from dataclasses import field
from typing import Any, Literal

from gpuledger.config.section import (
    Dated,
    Names,
    Section,
    problem,
)

Kind = Literal["train", "dev", "inference", "hpc"]


class Match(Section):
    """Globs. A job matches when, for every key that has patterns, one of them fits."""

    queue: Names = field(default_factory=list)
    """The job's queue or Slurm partition."""
    name: Names = field(default_factory=list)
    """The job's name."""
    user: Names = field(default_factory=list)
    """The job's user."""
    account: Names = field(default_factory=list)
    """The job's team as its source gives it, such as Slurm's account."""
    qos: Names = field(default_factory=list)
    """Slurm's QOS, or a pod's priority class."""
    cluster: Names = field(default_factory=list)
    """The job's cluster."""
    labels: dict[str, Names] = field(default_factory=dict)
    """For each label of the job, the globs that its value must fit."""

    @classmethod
    def prepare(cls, given: Any) -> Any:
        # Taken as left out, a blank would widen the rule to every job.
        if isinstance(given, dict):
            labels = given.get("labels")
            places: list[tuple[tuple[str, ...], Any]] = [
                ((key,), value) for key, value in given.items()
            ]
            if isinstance(labels, dict):
                places += [(("labels", key), value) for key, value in labels.items()]
            for keys, value in places:
                if value is None or value == []:
                    raise problem("no pattern is given", 'Write one, such as "gpu-*".', *keys)
        return given


class Rule(Dated):
    """For each of kind, team and project, the first matching rule that sets it wins."""

    match: Match = field(default_factory=Match)
    """The jobs that the rule is for. Each key holds one glob or a list of them, and a job matches
    if every key given has a glob that fits. A rule without `match` fits every job."""
    kind: Kind | None = None
    """The kind to give the jobs. A rule with `from` or `until` cannot set it."""
    team: str | None = None
    """The team to give the jobs."""
    project: str | None = None
    """The project to give the jobs."""

    def check(self) -> None:
        super().check()
        if not (self.kind or self.team or self.project):
            raise problem("the rule sets nothing", "Give it a kind, a team or a project.")
        if self.kind and (self.start or self.until):
            cure = "Set the kind in a rule without dates."
            raise problem("a job keeps its kind, so it cannot be dated", cure, "kind")
