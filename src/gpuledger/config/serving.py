"""The latency targets of inference services."""

from dataclasses import field
from typing import Annotated

from gpuledger.config.globs import fits
from gpuledger.config.section import SECONDS, Limits, Name, Section, problem

Latency = Annotated[float, Limits(gt=0, le=86_400), SECONDS]


class LatencyTarget(Section):
    service: Name
    """The model's name in its metrics, or a glob."""
    namespace: Name | None = None
    """The target is only for this namespace. It may be a glob."""
    first_token_s: Latency | None = None
    """The longest that the first token may take."""
    per_token_s: Latency | None = None
    """The longest that each later token may take."""
    attainment_percent: Annotated[float, Limits(gt=1, lt=100)] = 95
    """The percentage of first tokens, and of later ones, that must come in time for the target to
    be met."""

    def check(self) -> None:
        if self.first_token_s is None and self.per_token_s is None:
            raise problem("the target sets no latency", "Give first_token_s or per_token_s.")


class Serving(Section):
    targets: list[LatencyTarget] = field(default_factory=list)
    """Latency targets. Each needs `first_token_s`, `per_token_s` or both. The first entry that fits
    a service is its target."""

    def target_of(self, service: str, namespace: str | None) -> LatencyTarget | None:
        """The first that fits."""
        for target in self.targets:
            if fits(target.service, service) and (
                target.namespace is None or fits(target.namespace, namespace)
            ):
                return target
        return None
