"""Rules that give jobs a kind, a team and a project."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from gpuledger.config.section import Dated, Section, problem


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Patterns = Annotated[list[str], BeforeValidator(_as_list)]


class Match(Section):
    """Globs. A job matches when, for every key that has patterns, one of them fits."""

    queue: Patterns = Field(default=[])
    name: Patterns = Field(default=[])
    user: Patterns = Field(default=[])
    account: Patterns = Field(default=[])
    qos: Patterns = Field(default=[])
    cluster: Patterns = Field(default=[])
    labels: dict[str, Patterns] = Field(default={})

    @model_validator(mode="before")
    @classmethod
    def _refuse_blanks(cls, given: Any) -> Any:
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

    match: Match = Field(default_factory=Match)
    kind: Literal["train", "dev", "inference", "hpc"] | None = None
    team: str | None = None
    project: str | None = None

    @model_validator(mode="after")
    def _sets_something(self) -> Self:
        if not (self.kind or self.team or self.project):
            raise problem("the rule sets nothing", "Give it a kind, a team or a project.")
        if self.kind and (self.start or self.until):
            cure = "Set the kind in a rule without dates."
            raise problem("a job keeps its kind, so it cannot be dated", cure, "kind")
        return self
