"""gpuledger plan size"""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from gpuledger.cli import options
from gpuledger.cli import plan_train as typed
from gpuledger.errors import InputError
from gpuledger.parsing import durations, quantities

if TYPE_CHECKING:
    from gpuledger.plan.size import Costs

Budget = Annotated[str | None, Option(metavar="MONEY", help="For the GPUs of the final run.")]
Flops = Annotated[str | None, Option(metavar="COUNT", help="The budget in FLOPs: 1e24.")]
GpuHours = Annotated[str | None, Option(metavar="COUNT", help="The budget in GPU-hours.")]
Gpus = Annotated[str | None, Option(metavar="COUNT", help="The budget as GPUs, for --days.")]
Days = Annotated[str | None, Option(metavar="TIME", help="How long --gpus train.")]
Parameters = Annotated[
    str | None, Option(metavar="COUNT", help="A size to judge; alone, it sets the budget.")
]
Tokens = Annotated[str | None, Option(metavar="COUNT", help="With --parameters, the budget.")]
Gpu = Annotated[str, Option(metavar="MODEL", help="Turns FLOPs into GPU-hours.")]
Mfu = Annotated[str, Option(metavar="PERCENT", help="Of training; `plan train` predicts it.")]
ServingMfu = Annotated[str, Option(metavar="PERCENT", help="Of serving, idle time included.")]
Served = Annotated[str | None, Option(metavar="COUNT", help="Tokens served in the model's life.")]
ApiPrice = Annotated[
    str | None, Option(metavar="MONEY", help="A million tokens from the API that it would replace.")
]

_LEAST_FLOPS, _MOST_FLOPS = 1e15, 1e30


def register(group: typer.Typer) -> None:
    group.command("size")(run)


def run(
    budget: Budget = None,
    flops: Flops = None,
    gpu_hours: GpuHours = None,
    gpus: Gpus = None,
    days: Days = None,
    parameters: Parameters = None,
    tokens: Tokens = None,
    gpu: Gpu = "h100",
    mfu: Mfu = "40%",
    rate: typed.Rate = None,
    served: Served = None,
    serving_mfu: ServingMfu = "20%",
    api_price: ApiPrice = None,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    config: options.ConfigFile = None,
) -> None:
    """Find the parameters and tokens that get the most from a budget.

    \b
    Examples:
      gpuledger plan size --budget 1M --rate 2
      gpuledger plan size --flops 1e24 --parameters 30B --served 10T
    """
    from gpuledger.cli.output import show_document
    from gpuledger.config.settings import settle
    from gpuledger.plan import size
    from gpuledger.plan.prices import rates_today
    from gpuledger.plan.size_document import answer
    from gpuledger.plan.train.layout import cluster_of, find_gpu

    settings = settle(config)

    def money(text: str | None, option: str) -> float | None:
        return None if text is None else quantities.money(text, option, settings.currency)

    found, warnings = find_gpu(settings.catalog(), gpu)
    one = cluster_of(settings.catalog(), gpu, 1)
    price = money(rate, "--rate")
    if price is None:
        rates, _, notes = rates_today(settings, found.name)
        price, warnings = rates["rate"], warnings + notes
    peak_flops_s = (one.peak_tflops(one.usual_precision) or 0) * 1e12
    costs = size.Costs(peak_flops_s, _mfu(mfu, "--mfu"), _mfu(serving_mfu, "--serving-mfu"), price)

    if bool(gpus) != bool(days):
        raise InputError("--gpus and --days make a budget only together", "Give both.")
    if tokens and not parameters:
        raise InputError("--tokens makes a budget only with --parameters", "Give both.")
    yours = quantities.count(parameters, "--parameters") if parameters else None
    budgets = {}
    if budget:
        budgets["--budget"] = _flops_for(money(budget, "--budget") or 0, costs)
    if flops:
        budgets["--flops"] = quantities.amount(flops, "--flops")
    if gpu_hours:
        budgets["--gpu-hours"] = quantities.amount(gpu_hours, "--gpu-hours") * costs.flops_an_hour
    if gpus and days:
        hours = (
            quantities.count(gpus, "--gpus")
            * durations.duration_s(days, "--days", bare_unit="d")
            / 3600
        )
        budgets["--gpus"] = hours * costs.flops_an_hour
    if yours and tokens:
        budgets["--tokens"] = size.Model(yours, quantities.count(tokens, "--tokens")).flops
    total = _one_budget(
        budgets or ({"--parameters": size.best_of_size(yours).flops} if yours else {})
    )
    mine = size.Model(yours, total / 6 / yours) if yours and budgets else None
    if mine and not (mine.parameters >= 1e6 and mine.tokens >= 1e6):
        cause = f"--parameters {parameters!r} leaves under a million parameters or tokens"
        raise InputError(cause, "Give a size nearer the budget's, such as 7B.")
    volume = quantities.amount(served, "--served") if served else None
    sizing = size.Sizing(size.best_for(total), costs, mine, volume, money(api_price, "--api-price"))
    show_document(answer(sizing, found.name, settings.currency, warnings), format, output)


def _mfu(text: str, option: str) -> float:
    if (share := quantities.share(text, option)) < 1e-4:
        raise InputError(f"at {option} {text!r} no work is done", "Give 0.01% or more.")
    return share


def _flops_for(money: float, costs: "Costs") -> float:
    if not costs.rate:
        cause = "--budget is money, and no price of a GPU-hour is known"
        raise InputError(cause, "Add --rate, as in 2.50.")
    return money / costs.rate * costs.flops_an_hour


def _one_budget(budgets: dict[str, float]) -> float:
    if len(budgets) > 1:
        raise InputError(f"{' and '.join(budgets)} each give a budget", "Give one of them.")
    if not budgets:
        cure = (
            "Give --budget with --rate, --flops, --gpu-hours, --gpus with --days, or --parameters."
        )
        raise InputError("no budget is given", cure)
    ((option, flops),) = budgets.items()
    if not _LEAST_FLOPS <= flops <= _MOST_FLOPS:
        cause = f"{option} comes to {flops:.2g} FLOPs, where the scaling law says nothing"
        raise InputError(cause, "Give a budget of 1e15 to 1e30 FLOPs.")
    return flops
