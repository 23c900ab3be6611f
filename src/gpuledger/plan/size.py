"""The parameters and tokens that get the most from a budget, by Chinchilla's law."""

import math
from dataclasses import dataclass

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.plan.prices import configured
from gpuledger.plan.train.layout import cluster_of, find_gpu

# The refit of Besiroglu et al. (2024): loss = E + A / parameters^ALPHA + B / tokens^BETA.
E, A, B, ALPHA, BETA = 1.817, 482.01, 2085.43, 0.3478, 0.3659
_NEARLY = 1.05  # the extra compute within which a size is as good as the best
FITTED_FLOPS = (1e18, 1e22)  # roughly, of the runs that the law was fitted to
_LEAST_FLOPS, _MOST_FLOPS = 1e15, 1e30
_OTHER_SIZES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)


@dataclass(frozen=True)
class Model:
    parameters: float
    tokens: float

    @property
    def flops(self) -> float:
        return 6 * self.parameters * self.tokens

    @property
    def reducible_loss(self) -> float:
        return float(A / self.parameters**ALPHA + B / self.tokens**BETA)

    @property
    def loss(self) -> float:
        return E + self.reducible_loss


def _best_for(flops: float) -> Model:
    """The size and tokens that reach the lowest loss with these FLOPs."""
    scale = (ALPHA * A / (BETA * B)) ** (1 / (ALPHA + BETA))
    parameters = scale * (flops / 6) ** (BETA / (ALPHA + BETA))
    return Model(parameters, flops / 6 / parameters)


def best_of_size(parameters: float) -> Model:
    """A model of this size, with the tokens of the budget whose best size it is."""
    return Model(parameters, (BETA * B * parameters**ALPHA / (ALPHA * A)) ** (1 / BETA))


def _as_good(target: Model, parameters: float) -> Model | None:
    """Another size, trained to the same loss. None if no number of tokens gets it there."""
    left = target.reducible_loss - A / parameters**ALPHA
    return Model(parameters, (B / left) ** (1 / BETA)) if left > 0 else None


def other_sizes(best: Model) -> list[Model]:
    """Sizes from an eighth to eight times the best, each trained to the same loss."""
    return [model for times in _OTHER_SIZES if (model := _as_good(best, best.parameters * times))]


def same_loss(best: Model) -> list[Model]:
    """Every size that reaches the same loss, in steps of 0.2%, smallest first."""
    sizes = (best.parameters * 1.002**step for step in range(-1100, 1101))
    return [model for size in sizes if (model := _as_good(best, size))]


def nearly_best(best: Model) -> tuple[float, float]:
    """The least and most parameters that reach the same loss with 5% more compute."""
    sizes = [model.parameters for model in same_loss(best) if model.flops <= _NEARLY * best.flops]
    return sizes[0], sizes[-1]


@dataclass(frozen=True)
class Costs:
    """Turns FLOPs into GPU-hours and money. A token served takes 2 FLOPs a parameter."""

    gpu_model: str
    peak_flops_s: float
    mfu: float
    serving_mfu: float
    rate: float | None

    @property
    def flops_an_hour(self) -> float:
        return self.peak_flops_s * self.mfu * 3600

    def training_gpu_hours(self, model: Model) -> float:
        return model.flops / self.flops_an_hour

    def serving_gpu_hours(self, model: Model, tokens: float) -> float:
        return 2 * model.parameters * tokens / (self.peak_flops_s * self.serving_mfu * 3600)

    def lifetime_gpu_hours(self, model: Model, served: float) -> float:
        return self.training_gpu_hours(model) + self.serving_gpu_hours(model, served)

    def money(self, gpu_hours: float) -> float | None:
        return None if self.rate is None else gpu_hours * self.rate

    def best_to_serve(self, best: Model, served: float) -> Model:
        """The cheapest to train and serve at the same loss, after Sardana et al. (2024)."""
        return min(same_loss(best), key=lambda model: self.lifetime_gpu_hours(model, served))

    def tokens_to_repay(self, smaller: Model, best: Model) -> float | None:
        """The tokens served at which the longer training of a smaller model has paid for itself."""
        saved = self.serving_gpu_hours(best, 1) - self.serving_gpu_hours(smaller, 1)
        extra = self.training_gpu_hours(smaller) - self.training_gpu_hours(best)
        return extra / saved if smaller.parameters < best.parameters * (1 - 1e-9) else None

    def tokens_to_beat_api(self, model: Model, price_per_million: float) -> float | None:
        """The tokens served by which training has paid. None: serving costs as much."""
        assert self.rate is not None
        saved = price_per_million / 1e6 - self.rate * self.serving_gpu_hours(model, 1)
        return self.rate * self.training_gpu_hours(model) / saved if saved > 0 else None


@dataclass(frozen=True)
class Sizing:
    """The best model for a budget, beside the size asked about and the best one to serve."""

    best: Model
    costs: Costs
    yours: Model | None = None  # the size that was asked about, on the same budget
    served: float | None = None
    api_price: float | None = None  # of a million tokens

    @property
    def for_serving(self) -> Model | None:
        return self.costs.best_to_serve(self.best, self.served) if self.served else None

    @property
    def chosen(self) -> Model:
        return self.yours or self.for_serving or self.best

    @property
    def wasted_share(self) -> float | None:
        """The share of the budget that the best size does not need to match `yours`."""
        if self.yours is None:
            return None
        gain = self.best.reducible_loss / self.yours.reducible_loss
        return max(1 - float(gain ** (1 / ALPHA + 1 / BETA)), 0)

    @property
    def payback_tokens(self) -> float | None:
        if self.api_price is None or self.costs.rate is None:
            return None
        return self.costs.tokens_to_beat_api(self.chosen, self.api_price)

    def volumes(self) -> list[float]:
        """Round numbers of tokens served, from too few to matter to many."""
        near = 10.0 ** round(math.log10(self.best.tokens))
        return sorted({near * times for times in (0.1, 1, 10, 100)} | {self.served or near})


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The ways to state a budget, of which one is given. `parameters` is also a size to judge."""

    money: float | None
    flops: float | None
    gpu_hours: float | None
    gpus: int | None
    duration_s: float | None
    parameters: int | None
    tokens: int | None


def costs_on(gpu: str, config: Config, mfu: float, serving_mfu: float) -> tuple[Costs, list[str]]:
    """The speed and configured price of the GPU of this name, and warnings."""
    found, warnings = find_gpu(config.catalog(), gpu)
    one = cluster_of(config.catalog(), gpu, 1)
    prices, notes = configured(config, found.name)
    peak_flops_s = (one.peak_tflops(one.usual_precision) or 0) * 1e12
    rate = prices.middle(prices.usual_terms)
    return Costs(found.name, peak_flops_s, mfu, serving_mfu, rate), warnings + notes


def find_sizing(
    budget: Budget, costs: Costs, served: float | None, api_price: float | None
) -> Sizing:
    """A size alone gets the budget for which it is the best."""
    stated, size = _stated_flops(budget, costs), budget.parameters
    if len(stated) > 1:
        raise InputError(f"{' and '.join(stated)} each give a budget", "Give one of them.")
    if stated:
        ((option, flops),) = stated.items()
    elif size:
        option, flops = "--parameters", best_of_size(size).flops
    else:
        ways = "--budget with --rate, --flops, --gpu-hours, --gpus with --days, or --parameters"
        raise InputError("no budget is given", f"Give {ways}.")
    if not _LEAST_FLOPS <= flops <= _MOST_FLOPS:
        cause = f"{option} comes to {flops:.2g} FLOPs, where the scaling law says nothing"
        raise InputError(cause, "Give a budget of 1e15 to 1e30 FLOPs.")
    yours = Model(size, flops / 6 / size) if size and stated else None
    if yours and min(yours.parameters, yours.tokens) < 1e6:
        cause = f"--parameters {size:,} leaves under a million parameters or tokens"
        raise InputError(cause, "Give a size nearer the budget's, such as 7B.")
    return Sizing(_best_for(flops), costs, yours, served, api_price)


def _stated_flops(budget: Budget, costs: Costs) -> dict[str, float]:
    """By the option that states them."""
    if (budget.gpus is None) != (budget.duration_s is None):
        raise InputError("--gpus and --days make a budget only together", "Give both.")
    if budget.tokens and not budget.parameters:
        raise InputError("--tokens makes a budget only with --parameters", "Give both.")
    stated = {}
    if budget.money is not None:
        if not costs.rate:
            cause = "--budget is money, and no price of a GPU-hour is known"
            raise InputError(cause, "Add --rate, as in 2.50.")
        stated["--budget"] = budget.money / costs.rate * costs.flops_an_hour
    if budget.flops is not None:
        stated["--flops"] = budget.flops
    if budget.gpu_hours is not None:
        stated["--gpu-hours"] = budget.gpu_hours * costs.flops_an_hour
    if budget.gpus and budget.duration_s is not None:
        stated["--gpus"] = budget.gpus * budget.duration_s / 3600 * costs.flops_an_hour
    if budget.parameters and budget.tokens:
        stated["--tokens"] = Model(budget.parameters, budget.tokens).flops
    return stated
