"""gpuledger plan train"""

import re
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from gpuledger.cli import buying, options
from gpuledger.cli.plan_model import model_of
from gpuledger.errors import InputError
from gpuledger.parsing import durations, quantities


class KernelFamily(StrEnum):
    fused = "fused"
    flash2 = "flash2"
    flash1 = "flash1"
    unfused = "unfused"


def _text(metavar: str, help: str) -> object:
    return Option(metavar=metavar, help=help)


Model = Annotated[
    str | None, _text("NAME", "A preset, a Hugging Face config.json, or a size such as 70B.")
]
Gpus = Annotated[str | None, _text("COUNT", "How many GPUs.")]
Gpu = Annotated[str | None, _text("MODEL", "Which GPU: h100, a100-40gb, b200.")]
Tokens = Annotated[str | None, _text("COUNT", "To train on. Default: 20 a parameter.")]
Days = Annotated[str | None, _text("TIME", "To train for, in place of --tokens.")]
Seq = Annotated[str | None, _text("COUNT", "Tokens in a sequence; 8k is 8,192. Default: 4,096.")]
Batch = Annotated[str | None, _text("COUNT", "Sequences a step; from 100k up, tokens a step.")]
Precision = Annotated[str | None, _text("NAME", "bf16 (the default), fp16, fp8, mxfp8 or nvfp4.")]
Layout = Annotated[
    str | None,
    _text("KEY=VALUE,...", "Hold any of tp, pp, vpp, cp, ep, zero, micro_batch, recompute."),
]
Kernels = Annotated[KernelFamily | None, Option(help="Of the trainer. Default: the GPU's best.")]
GpusPerNode = Annotated[str | None, _text("COUNT", "Joined by NVLink or PCIe. Default: 8.")]
Network = Annotated[
    str | None, _text("GBPS", "Gbit/s for each GPU between nodes, or infiniband or ethernet.")
]
Rate = Annotated[str | None, _text("MONEY", "The price of a GPU-hour.")]
Spot = Annotated[str | None, _text("MONEY", "A GPU-hour on spot.")]
FailsEvery = Annotated[
    str | None, _text("TIME", "How often the run fails. Default: the store's rate, or Llama 3's.")
]
InterruptedEvery = Annotated[str, _text("TIME", "How often spot stops the run.")]
Restart = Annotated[str, _text("TIME", "The paid time that a restart takes.")]
CheckpointTime = Annotated[str | None, _text("TIME", "To write one checkpoint.")]
WholeBill = Annotated[
    bool, Option("--whole-bill", help="Add experiments, staff, data, evaluation and storage.")
]
Costs = Annotated[
    list[str] | None,
    _text("ITEM=MONEY", "Your figure for an item of the whole bill: staff=2M-3M. May be repeated."),
]
Job = Annotated[str | None, _text("ID", "Set this measured job beside the best layout.")]
Cases = Annotated[Path | None, Option(metavar="FILE", help="Predict each row of this CSV file.")]

MOST = {"--gpus": 2**21, "--gpus-per-node": 1024, "--seq": 2**24, "--tokens": 10**18}
_ETHERNET_GBPS = 12.5  # 100 Gbit/s for a node of 8


def count_of(text: str | None, option: str) -> int | None:
    if text is None:
        return None
    # Nobody means 8,000 by "8k context".
    if option == "--seq" and (thousands := re.fullmatch(r"(?i)([1-9]\d{0,5}) ?([km])", text)):
        text = str(int(thousands[1]) * 1024 ** (1 + (thousands[2] in "mM")))
    if (value := quantities.count(text, option)) > (most := MOST.get(option, 2**32)):
        raise InputError(f"{option} {text!r} is too large", f"Give at most {most:,}.")
    return value


def seconds_of(text: str, option: str, least_s: int = 0, bare_unit: str | None = None) -> float:
    seconds = durations.duration_s(text, option, bare_unit=bare_unit)
    if not least_s <= seconds <= 100 * durations.YEAR_S:
        raise InputError(f"{option} {text!r} is out of range", f"Give from {least_s}s to 100y.")
    return seconds


def network_gbps_of(text: str | None) -> float | None:
    """InfiniBand is the GPU's usual network, which None stands for."""
    name = (text or "ib").strip().lower()
    if name in ("ib", "infiniband", "ethernet"):
        return _ETHERNET_GBPS if name == "ethernet" else None
    speed = quantities.amount(re.sub(r" ?(g|gbps|gbit/s|gbe)$", "", name), "--network")
    if not 0.01 <= speed <= 1e5:
        raise InputError(f"--network {text!r} is out of range", "Give Gbit/s a GPU, such as 400.")
    return speed


def fixed_of(layout: str | None, precision: str | None) -> dict[str, int | str]:
    from gpuledger.plan.train.cases import LAYOUT_KEYS, layout_fields

    cells = {"precision": precision or ""}
    for pair in re.findall(r"[^,\s]+", re.sub(r"\s*=\s*", "=", layout or "")):
        key, _, value = pair.lower().replace("micro-", "micro_").partition("=")
        if key not in LAYOUT_KEYS or not value or cells.get(key):
            cure = f"Write it as tp=8,pp=4, with each of {', '.join(LAYOUT_KEYS)} at most once."
            raise InputError(f"--layout cannot hold {pair!r}", cure)
        cells[key] = value
    return layout_fields(cells)


def costs_of(texts: list[str], currency: str) -> dict[str, tuple[float, float]]:
    from gpuledger.plan.train.plan import ITEMS

    costs = {}
    for text in texts:
        item, _, price = (part.strip() for part in text.partition("="))
        if item.lower() not in ITEMS or item.lower() in costs:
            cure = f"Write it as staff=2M, with each of {', '.join(ITEMS)} at most once."
            raise InputError(f"--cost cannot hold {text!r}", cure)
        read = partial(quantities.money, currency=currency)
        costs[item.lower()] = quantities.span(price, f"--cost {item}", read)
    return costs


if TYPE_CHECKING:
    from gpuledger.config import Config
    from gpuledger.render.document import Document

_WITH_CASES = ("cases", "format", "output", "config", "store", "timezone")


def register(group: typer.Typer) -> None:
    group.command("train")(run)


def run(
    context: typer.Context,
    files: options.Files = None,
    model: Model = None,
    gpus: Gpus = None,
    gpu: Gpu = None,
    tokens: Tokens = None,
    days: Days = None,
    seq: Seq = None,
    batch: Batch = None,
    precision: Precision = None,
    layout: Layout = None,
    kernels: Kernels = None,
    gpus_per_node: GpusPerNode = None,
    network: Network = None,
    rate: Rate = None,
    on_demand: buying.OnDemand = None,
    spot: Spot = None,
    fails_every: FailsEvery = None,
    interrupted_every: InterruptedEvery = "12h",
    restart: Restart = "10min",
    checkpoint_time: CheckpointTime = None,
    whole_bill: WholeBill = False,
    cost: Costs = None,
    job: Job = None,
    cases: Cases = None,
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
    from gpuledger.cli.output import show_document
    from gpuledger.config.settings import settle, zone_of
    from gpuledger.ingest.files import Inputs
    from gpuledger.ledger.question import Question
    from gpuledger.parsing import quantities
    from gpuledger.plan.train.request import Asked, plan_training

    settings = settle(config, store, timezone)
    if cases:
        for option in context.command.params:
            name = str(option.name)
            if name not in _WITH_CASES and context.params[name] not in (option.default, (), None):
                cause = f"the rows of --cases say everything, so {option.opts[0]} does not apply"
                raise InputError(cause, "Give one or the other.")
        return show_document(_of_cases(cases, settings), format, output)
    if tokens and days:
        raise InputError("--tokens and --days both say how long to train", "Give one of them.")
    if not job and (where or start or end):
        raise InputError("--where, --start and --end narrow down --job", "Add it, or drop them.")

    def money(text: str | None, option: str) -> float | None:
        return None if text is None else quantities.money(text, option, settings.currency)

    def seconds(text: str | None, option: str, unit: str | None = None) -> float | None:
        return None if text is None else seconds_of(text, option, 1, unit)

    shape, noted_seq = model_of(model) if model else (None, None)
    asked = Asked(
        shape=shape,
        gpus=count_of(gpus, "--gpus"),
        gpu=gpu,
        tokens=count_of(tokens, "--tokens"),
        duration_s=seconds(days, "--days", "d"),
        seq=count_of(seq, "--seq") or noted_seq,
        batch=count_of(batch, "--batch"),
        fixed=fixed_of(layout, precision),
        kernels=kernels and kernels.value,
        gpus_per_node=count_of(gpus_per_node, "--gpus-per-node"),
        network_gbps=network_gbps_of(network),
        rate=money(rate, "--rate"),
        on_demand_rate=money(on_demand, "--on-demand"),
        spot_rate=money(spot, "--spot"),
        between_failures_s=seconds(fails_every, "--fails-every"),
        spot_between_s=seconds_of(interrupted_every, "--interrupted-every", 1),
        restart_s=seconds_of(restart, "--restart"),
        checkpoint_s=seconds(checkpoint_time, "--checkpoint-time"),
        bill=costs_of(cost or [], settings.currency) if whole_bill or cost else None,
    )
    question = Question.parse(zone_of(settings), start, end, where=options.parse_where(where))
    result = plan_training(
        asked, Inputs(files or None, cluster, node, covers=covers), settings, job, question
    )

    from gpuledger.plan.train.document import answer

    return show_document(answer(result), format, output)


def _of_cases(path: Path, config: "Config") -> "Document":
    from gpuledger.plan.train.cases import answer, read_cases
    from gpuledger.plan.train.search import predict

    rows = read_cases(path, config.catalog())
    return answer(rows, predict([row.run for row in rows if row.run]))
