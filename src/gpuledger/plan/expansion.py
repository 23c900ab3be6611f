"""What to add to the GPUs that are already paid for, by its cost and by the waits."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from gpuledger.parsing.durations import YEAR_S
from gpuledger.plan.buy import Demand, Interruptions, Option, Scenario, Sizing, size
from gpuledger.plan.prices import Ends, Prices

SHORT_WAIT_S = 15 * 60  # nobody buys GPUs to shorten this


@dataclass(frozen=True)
class InHand:
    """The GPUs of one model that are paid for whether used or not."""

    gpu_model: str
    gpus: float
    down_gpus: float  # on average
    node_gpus: int  # on its commonest node, which is the unit to buy in


@dataclass(frozen=True)
class Step:
    """The replayed waits with so many more GPUs."""

    more_gpus: int
    p95_wait_s: float
    mean_wait_s: float
    stranded_jobs: int  # never finish


@dataclass(frozen=True)
class Waits:
    """Recent jobs, replayed on larger and larger clusters."""

    policy: str
    jobs: int  # as recorded
    demand_factor: float  # of the replayed work to the recorded
    recorded_p95_wait_s: float | None  # None: the records have no starts
    trusted: bool  # false where the replay of today's cluster is far from the records
    target_s: float | None
    steps: list[Step]  # from no more GPUs upwards

    def at(self, more_gpus: int) -> Step | None:
        return next((step for step in self.steps if step.more_gpus == more_gpus), None)


# The waits, or why they are unknown. The number is of the GPUs that are cheapest to add.
Replayer = Callable[[InHand, Scenario, int], Waits | str]


class Decision(Enum):
    """What to do about the GPUs in hand."""

    ADD_FOR_COST = auto()  # committing to more is cheaper than renting them
    ADD_FOR_WAITS = auto()
    RENT_THE_PEAKS = auto()
    WAITS_ARE_SHORT = auto()
    DEMAND_IS_MET = auto()  # in every hour
    TARGET_OUT_OF_REACH = auto()  # even with the most GPUs that were tried
    UNDECIDED = auto()  # for lack of prices and of waits


@dataclass(frozen=True)
class Expansion:
    """`sizing` is for the demand that the GPUs in hand cannot serve, as their cost is spent."""

    in_hand: InHand
    prices: Prices
    sizing: Sizing
    waits: Waits | None
    why_no_waits: str | None

    @property
    def terms(self) -> str:
        """Those on which more would be had: owned or reserved; empty if neither has a price."""
        committed = (option.terms for option in self.sizing.options if option.fleet.gpus)
        return next(committed, self.prices.first_priced("owned", "reserved"))

    @property
    def cheapest(self) -> Option | None:
        """None unless there is more demand, and both committing and renting have a price."""
        return cheapest_of(self.sizing)

    @property
    def for_waits(self) -> Step | None:
        """The fewest GPUs that bring the p95 wait down to its aim."""
        if not (self.waits and self.waits.trusted):
            return None
        aim_s = aimed_wait_s(self.waits.target_s, self.waits.steps[0].p95_wait_s)
        return next((step for step in self.waits.steps if step.p95_wait_s <= aim_s), None)

    @property
    def decision(self) -> Decision:
        """A target for waits decides. Without one, cost does, where both sides have a price."""
        has_target = self.waits and self.waits.trusted and self.waits.target_s is not None
        if (best := self.cheapest) and not has_target:
            return Decision.ADD_FOR_COST if best.fleet.gpus else Decision.RENT_THE_PEAKS
        if step := self.for_waits:
            return Decision.ADD_FOR_WAITS if step.more_gpus else Decision.WAITS_ARE_SHORT
        if has_target:
            return Decision.TARGET_OUT_OF_REACH
        return Decision.UNDECIDED if self.sizing.peak_gpus else Decision.DEMAND_IS_MET

    @property
    def adds_none(self) -> bool:
        """Whether it is known that neither the cost nor the waits call for more GPUs."""
        if self.decision is Decision.RENT_THE_PEAKS:
            return not (self.for_waits and self.for_waits.more_gpus)
        return self.decision in (Decision.WAITS_ARE_SHORT, Decision.DEMAND_IS_MET)

    def beside_commitment(self, option: Option) -> Ends:
        """What a mix spends on rent in a year."""
        committed = self.cost_per_year(option.fleet.gpus) or (0, 0)
        rent = option.cost_per_year[0] - committed[0]
        return rent, rent

    def cost_per_year(self, more_gpus: int) -> Ends | None:
        if not self.terms:
            return None
        low, high = (more_gpus * price * YEAR_S / 3600 for price in self.prices.hourly[self.terms])
        return low, high


def aimed_wait_s(target_s: float | None, today_s: float) -> float:
    """The p95 wait to buy for: the target, or else half of a long one."""
    return max(today_s / 2, SHORT_WAIT_S) if target_s is None else target_s


def cheapest_of(sizing: Sizing) -> Option | None:
    return None if sizing.saving_per_year is None else sizing.options[0]


def expand(
    in_hand: InHand,
    demand: Demand,
    scenario: Scenario,
    prices: Prices,
    replay: Replayer,
    spot: Interruptions | None = None,
) -> Expansion:
    working = in_hand.gpus - in_hand.down_gpus
    beyond = np.maximum(demand.planned(scenario) - working, 0).round(6)
    peak, unit = max(demand.peak(scenario) - working, 0), in_hand.node_gpus
    sizing = size(beyond, peak, prices, spot, unit, reserved_unit=unit)
    best = cheapest_of(sizing)
    if isinstance(waits := replay(in_hand, scenario, best.fleet.gpus if best else 0), str):
        return Expansion(in_hand, prices, sizing, None, waits)
    return Expansion(in_hand, prices, sizing, waits, None)
