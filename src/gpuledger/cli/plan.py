"""gpuledger plan, and its planners of training: train and size."""

from enum import StrEnum
from typing import Annotated

from gpuledger.cli import buying, options, plan_ladder, plan_serve
from gpuledger.cli.buying import Text, count, money, percent, time
from gpuledger.cli.commands import Group, Option, command


class Kernels(StrEnum):
    fused = "fused"
    flash2 = "flash2"
    flash1 = "flash1"
    unfused = "unfused"


class Method(StrEnum):
    full = "full"
    lora = "lora"
    qlora = "qlora"


Trainer = Annotated[
    Text,
    Option(
        metavar="KIND",
        help="tuned, or plain PyTorch with what it fuses: plain,fused_norm,fused_softmax.",
    ),
]
Gpu = Annotated[Text, Option(metavar="MODEL", help="Which GPU: h100, a100-40gb, b200.")]
Precision = Annotated[
    Text, Option(metavar="NAME", help="bf16 (the default), fp16, fp8, mxfp8 or nvfp4.")
]
Layout = Annotated[
    Text,
    Option(
        metavar="KEY=VALUE,...",
        help="Hold any of tp, pp, vpp, cp, ep, sp, schedule, zero, micro_batch, recompute.",
    ),
]
Network = Annotated[
    Text,
    Option(metavar="GBPS", help="Gbit/s for each GPU between nodes, or infiniband or ethernet."),
]
FailsEvery = Annotated[
    Text, time("How often the run fails. Default: the store's rate, or Llama 3's.")
]
WholeBill = Annotated[
    bool, Option("--whole-bill", help="Add experiments, staff, data, evaluation and storage.")
]
Costs = Annotated[
    list[str] | None,
    Option(
        metavar="ITEM=MONEY",
        help="Your figure for an item of the whole bill: staff=2M-3M. May be repeated.",
    ),
]
Job = Annotated[Text, Option(metavar="ID", help="Set this measured job beside the best layout.")]


def train(
    *,
    source: options.Source,
    model: plan_serve.Model = None,
    gpus: Annotated[Text, count("How many GPUs.")] = None,
    gpu: Gpu = None,
    tokens: Annotated[Text, count("To train on. Default: 20 a parameter; adapters 100M.")] = None,
    days: Annotated[Text, time("To train for, in place of --tokens.")] = None,
    seq: Annotated[Text, count("Tokens in a sequence; 8k is 8,192. Default: 4,096.")] = None,
    batch: Annotated[Text, count("Sequences a step; from 100k up, tokens a step.")] = None,
    method: Annotated[
        Method | None, Option(help="Train every weight (the default), or adapters.")
    ] = None,
    rank: Annotated[Text, count("Of the adapters. Default: 16.")] = None,
    precision: Precision = None,
    layout: Layout = None,
    kernels: Annotated[
        Kernels | None, Option(help="Of the trainer. Default: the GPU's best.")
    ] = None,
    trainer: Trainer = None,
    gpus_per_node: Annotated[Text, count("Joined by NVLink or PCIe. Default: 8.")] = None,
    network: Network = None,
    rate: options.Rate = None,
    on_demand: buying.OnDemand = None,
    spot: buying.Spot = None,
    fails_every: FailsEvery = None,
    interrupted_every: buying.InterruptedEvery = "12h",
    restart: buying.Restart = "10min",
    checkpoint_time: Annotated[Text, time("To write one checkpoint.")] = None,
    whole_bill: WholeBill = False,
    cost: Costs = None,
    job: Job = None,
    cases: plan_serve.Cases = None,
    asked: options.Filter,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    site: options.Site,
) -> None:
    """Find the fastest way to train a model, and its days and cost.

    \b
    Examples:
      gpuledger plan train --model llama-3-70b --gpus 1024 --gpu h100 --tokens 15T --rate 2
      gpuledger plan train --model llama-3-70b --gpus 1 --gpu h100 --method qlora --tokens 50M
      gpuledger plan train --job 4711
      gpuledger plan train --cases runs.csv --format json
    """
    from gpuledger.cli.output import show_document
    from gpuledger.plan.train.command import Options, answer

    given, settings = options.taken(Options, locals()), site.settings()
    found = answer(given, source.inputs(), settings, asked.question(settings))
    show_document(found, format, output)


def size(
    *,
    budget: Annotated[Text, money("For the GPUs of the final run.")] = None,
    flops: Annotated[Text, count("The budget in FLOPs: 1e24.")] = None,
    gpu_hours: Annotated[Text, count("The budget in GPU-hours.")] = None,
    gpus: Annotated[Text, count("The budget as GPUs, for --days.")] = None,
    days: Annotated[Text, time("How long --gpus train.")] = None,
    parameters: Annotated[Text, count("A size to judge; alone, it sets the budget.")] = None,
    tokens: Annotated[Text, count("With --parameters, the budget.")] = None,
    gpu: Annotated[str, Option(metavar="MODEL", help="Turns FLOPs into GPU-hours.")] = "h100",
    mfu: Annotated[str, percent("Of training; `plan train` predicts it.")] = "40%",
    rate: options.Rate = None,
    served: Annotated[Text, count("Tokens served in the model's life.")] = None,
    serving_mfu: Annotated[str, percent("Of serving, idle time included.")] = "20%",
    api_price: Annotated[
        Text, money("A million tokens from the API that it would replace.")
    ] = None,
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
    from gpuledger.plan.size_command import Options, answer

    found = answer(options.taken(Options, locals()), settle(config, rate=rate))
    show_document(found, format, output)


COMMANDS = [
    Group(
        "plan",
        [command(one) for one in (train, plan_serve.serve, size, buying.buy, plan_ladder.ladder)],
        help="Work out what something will cost before paying for it.",
    )
]
