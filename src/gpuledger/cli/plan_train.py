"""gpuledger plan train"""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from gpuledger.cli import buying, options
from gpuledger.cli import plan_train_options as typed
from gpuledger.cli.plan_model import model_of
from gpuledger.errors import InputError

if TYPE_CHECKING:
    from gpuledger.config import Config
    from gpuledger.render.answer import Answer

_WITH_CASES = ("cases", "format", "output", "config", "store", "timezone")


def register(group: typer.Typer) -> None:
    group.command("train")(run)


def run(
    context: typer.Context,
    files: options.Files = None,
    model: typed.Model = None,
    gpus: typed.Gpus = None,
    gpu: typed.Gpu = None,
    tokens: typed.Tokens = None,
    days: typed.Days = None,
    seq: typed.Seq = None,
    batch: typed.Batch = None,
    precision: typed.Precision = None,
    layout: typed.Layout = None,
    kernels: typed.Kernels = None,
    gpus_per_node: typed.GpusPerNode = None,
    network: typed.Network = None,
    rate: typed.Rate = None,
    on_demand: buying.OnDemand = None,
    spot: typed.Spot = None,
    fails_every: typed.FailsEvery = None,
    interrupted_every: typed.InterruptedEvery = "12h",
    restart: typed.Restart = "10min",
    checkpoint_time: typed.CheckpointTime = None,
    whole_bill: typed.WholeBill = False,
    cost: typed.Costs = None,
    job: typed.Job = None,
    cases: typed.Cases = None,
    where: options.Where = None,
    start: options.Start = None,
    end: options.End = None,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    timezone: options.Timezone = None,
    cluster: options.Cluster = None,
    node: options.Node = None,
    covers: options.Covers = None,
    config: options.ConfigFile = None,
    store: options.Store = None,
) -> None:
    """Find the fastest way to train a model, and its days and cost.

    \b
    Examples:
      gpuledger plan train --model llama-3-70b --gpus 1024 --gpu h100 --tokens 15T --rate 2
      gpuledger plan train --job 4711
      gpuledger plan train --cases runs.csv --format json
    """
    from gpuledger.cli.plan_output import show_answer
    from gpuledger.config.settings import settle, zone_of
    from gpuledger.ingest.files import Inputs
    from gpuledger.ledger.question import Question
    from gpuledger.plan import quantities
    from gpuledger.plan.train.request import Asked
    from gpuledger.plan.train.run import plan_training

    settings = settle(config, store, timezone)
    if cases:
        for option in context.command.params:
            name = str(option.name)
            if name not in _WITH_CASES and context.params[name] not in (option.default, (), None):
                cause = f"the rows of --cases say everything, so {option.opts[0]} does not apply"
                raise InputError(cause, "Give one or the other.")
        return show_answer(_of_cases(cases, settings), format, output)
    if tokens and days:
        raise InputError("--tokens and --days both say how long to train", "Give one of them.")
    if not job and (where or start or end):
        raise InputError("--where, --start and --end narrow down --job", "Add it, or drop them.")

    def money(text: str | None, option: str) -> float | None:
        return None if text is None else quantities.money(text, option, settings.currency)

    def seconds(text: str | None, option: str, unit: str | None = None) -> float | None:
        return None if text is None else typed.seconds_of(text, option, 1, unit)

    shape, noted_seq = model_of(model) if model else (None, None)
    asked = Asked(
        shape=shape,
        gpus=typed.count_of(gpus, "--gpus"),
        gpu=gpu,
        tokens=typed.count_of(tokens, "--tokens"),
        duration_s=seconds(days, "--days", "d"),
        seq=typed.count_of(seq, "--seq") or noted_seq,
        batch=typed.count_of(batch, "--batch"),
        fixed=typed.fixed_of(layout, precision),
        kernels=kernels and kernels.value,
        gpus_per_node=typed.count_of(gpus_per_node, "--gpus-per-node"),
        network_gbps=typed.network_gbps_of(network),
        rate=money(rate, "--rate"),
        on_demand_rate=money(on_demand, "--on-demand"),
        spot_rate=money(spot, "--spot"),
        between_failures_s=seconds(fails_every, "--fails-every"),
        spot_between_s=typed.seconds_of(interrupted_every, "--interrupted-every", 1),
        restart_s=typed.seconds_of(restart, "--restart"),
        checkpoint_s=seconds(checkpoint_time, "--checkpoint-time"),
        bill=typed.costs_of(cost or [], settings.currency) if whole_bill or cost else None,
    )
    question = Question.parse(zone_of(settings), start, end, where=options.parse_where(where))
    result = plan_training(
        asked, Inputs(files or None, cluster, node, covers=covers), settings, job, question
    )

    from gpuledger.plan.show.train.answer import answer

    return show_answer(answer(result), format, output)


def _of_cases(path: Path, config: "Config") -> "Answer":
    from gpuledger.plan.show.train.cases import answer
    from gpuledger.plan.train.cases import read_cases
    from gpuledger.plan.train.predict import predict

    rows = read_cases(path, config.catalog())
    return answer(rows, predict([row.run for row in rows if row.run]))
