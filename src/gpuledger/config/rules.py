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
    name: Names = field(default_factory=list)
    user: Names = field(default_factory=list)
    account: Names = field(default_factory=list)
    qos: Names = field(default_factory=list)
    cluster: Names = field(default_factory=list)
    labels: dict[str, Names] = field(default_factory=dict)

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
    kind: Kind | None = None
    team: str | None = None
    project: str | None = None

    def check(self) -> None:
        super().check()
        if not (self.kind or self.team or self.project):
            raise problem("the rule sets nothing", "Give it a kind, a team or a project.")
        if self.kind and (self.start or self.until):
            cure = "Set the kind in a rule without dates."
            raise problem("a job keeps its kind, so it cannot be dated", cure, "kind")
