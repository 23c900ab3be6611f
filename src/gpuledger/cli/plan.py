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
        help="The kind of training code: `tuned`, or `plain` PyTorch. Add what a plain one "
        "fuses, as in plain,fused_norm,fused_softmax. Default: plain if --kernels "
        "names older ones than fused, or else tuned.",
    ),
]
Gpu = Annotated[
    Text, Option(metavar="MODEL", help="The GPU model, such as h100, a100-40gb or b200.")
]
Precision = Annotated[
    Text,
    Option(
        metavar="NAME",
        help="The precision to train in: bf16, fp16, fp8, mxfp8 or nvfp4. Default: bf16, "
        "but fp8 for deepseek-v3, as its makers used.",
    ),
]
Layout = Annotated[
    Text,
    Option(
        metavar="KEY=VALUE,...",
        help="Fix parts of the parallel layout, as in tp=8,pp=4. The keys are tp, pp, vpp, "
        "cp, ep, zero, micro_batch, recompute, schedule (1f1b or dualpipe) and sp "
        "(sequence parallelism, 0 or 1). Default: sp is 1, and the others are "
        "searched.",
    ),
]
Network = Annotated[
    Text,
    Option(
        metavar="GBPS",
        help="Each GPU's bandwidth between nodes in Gbit/s, or `ethernet` (12.5), or "
        "`infiniband`. Default: infiniband, which is 200 for an A100, 800 for a B300, "
        "25 for PCIe cards and 400 for most others.",
    ),
]
FailsEvery = Annotated[
    Text,
    time(
        "How often the run fails. Default: as often as nodes fail in your records, or "
        "else as in Llama 3's training."
    ),
]
WholeBill = Annotated[
    bool,
    Option(
        "--whole-bill", help="Add estimates for experiments, staff, data, evaluation and storage."
    ),
]
Costs = Annotated[
    list[str] | None,
    Option(
        metavar="ITEM=MONEY",
        help="Use your own figure for an item of --whole-bill, as in staff=2M-3M. May be repeated.",
    ),
]
Job = Annotated[
    Text,
    Option(
        metavar="ID", help="Compare this recorded job with the best layout for its model and GPUs."
    ),
]


def train(
    *,
    source: options.Source,
    model: plan_serve.Model = None,
    gpus: Annotated[Text, count("How many GPUs to train on.")] = None,
    gpu: Gpu = None,
    tokens: Annotated[
        Text,
        count(
            "How many tokens to train on. Default: 20 for each active parameter, or 100M "
            "for adapters."
        ),
    ] = None,
    days: Annotated[
        Text, time("How long to train, failures included, in place of --tokens.")
    ] = None,
    seq: Annotated[
        Text, count("The sequence length in tokens, where 8k means 8,192. Default: 4,096.")
    ] = None,
    batch: Annotated[
        Text,
        count(
            "The global batch, in sequences. From 100k up it is read as tokens, and moved "
            "by under 5% to divide evenly. Default: 16,384 tokens for each GPU, kept "
            "within about 0.5M to 16M."
        ),
    ] = None,
    method: Annotated[
        Method | None,
        Option(help="Train every weight (full), or only adapters (lora, qlora). Default: full."),
    ] = None,
    rank: Annotated[Text, count("The rank of the adapters. Default: 16.")] = None,
    precision: Precision = None,
    layout: Layout = None,
    kernels: Annotated[
        Kernels | None,
        Option(
            help="The kernels that the trainer uses: fused is Transformer Engine, and flash2 "
            "is PyTorch's own attention. Default: the best that the GPU runs."
        ),
    ] = None,
    trainer: Trainer = None,
    gpus_per_node: Annotated[
        Text,
        count(
            "How many GPUs of a node are joined by NVLink or PCIe. GB200 and GB300 join "
            "racks of 72. Default: 8."
        ),
    ] = None,
    network: Network = None,
    rate: options.Rate = None,
    on_demand: buying.OnDemand = None,
    spot: buying.Spot = None,
    fails_every: FailsEvery = None,
    interrupted_every: buying.InterruptedEvery = "12h",
    restart: buying.Restart = "10min",
    checkpoint_time: Annotated[
        Text,
        time(
            "How long it takes to write a checkpoint. Default: the time for 14 bytes a "
            "parameter, at 125 MB/s for each GPU and at most 100 GB/s."
        ),
    ] = None,
    whole_bill: WholeBill = False,
    cost: Costs = None,
    job: Job = None,
    cases: plan_serve.Cases = None,
    asked: options.Filter,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    site: options.Site,
) -> None:
    """Predict a training run's best layout, time and cost.

    \b
    Examples:
      gpuledger plan train --model 70B --gpus 512 --gpu h100
      gpuledger plan train --model llama-3-70b --gpus 1024 --gpu h100 \\
        --tokens 15T --rate 2
      gpuledger plan train --model llama-3-70b --gpus 1 --gpu h100 \\
        --method qlora --tokens 50M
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
    budget: Annotated[
        Text,
        money("The money for the GPUs of the final run, spent at --rate or the configured rate."),
    ] = None,
    flops: Annotated[Text, count("The budget in FLOPs, from 1e15 to 1e30.")] = None,
    gpu_hours: Annotated[Text, count("The budget in GPU-hours.")] = None,
    gpus: Annotated[Text, count("The budget as a number of GPUs, which train for --days.")] = None,
    days: Annotated[Text, time("How long the --gpus GPUs train.")] = None,
    parameters: Annotated[
        Text,
        count(
            "A model size to compare with the best one for the budget. Given alone, it "
            "sets the budget for which it is the best size."
        ),
    ] = None,
    tokens: Annotated[
        Text, count("The tokens of a run of --parameters. What that run takes is then the budget.")
    ] = None,
    gpu: Annotated[
        str,
        Option(metavar="MODEL", help="The GPU model, whose peak speed turns FLOPs into GPU-hours."),
    ] = "h100",
    mfu: Annotated[str, percent("The MFU of training. `plan train` predicts it.")] = "40%",
    rate: options.Rate = None,
    served: Annotated[
        Text,
        count(
            "The input and output tokens that the model will serve in its life. Default: "
            "several volumes are shown."
        ),
    ] = None,
    serving_mfu: Annotated[
        str, percent("The MFU of serving, idle time included. The default is only a placeholder.")
    ] = "20%",
    api_price: Annotated[
        Text, money("The price of a million tokens from the API that the model would replace.")
    ] = None,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    config: options.ConfigFile = None,
) -> None:
    """Find the model size that gets the most from a budget.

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
