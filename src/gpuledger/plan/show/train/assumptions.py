"""What a training plan takes for granted, and the option that changes each."""

from gpuledger.plan.show.train import words
from gpuledger.plan.train.plan import Plan, speed_range
from gpuledger.plan.train.predict import Prediction
from gpuledger.plan.train.request import Answered, Asked
from gpuledger.render import numbers, rounded
from gpuledger.render.answer import Assumption

_KERNELS = {
    "fused": "the newest: fused, with flash attention and overlapped communication",
    "flash2": "flash attention 2, with little fusion",
    "flash1": "the first flash attention",
    "unfused": "no flash attention, and little overlap",
}


def assumptions(result: Answered) -> list[Assumption]:
    asked, plan = result.asked, result.plan
    best = plan.best.prediction if plan else result.beside[0].best
    low, high = (numbers.percent(abs(end - 1)) for end in speed_range(1))
    spread = f"8 in 10 published runs were from {low} slower to {high} faster than predicted"
    return [
        *(_of_run(asked, plan, result.currency) if plan else []),
        *_of_step(asked, best),
        *(_of_failures(asked, plan) if plan else []),
        Assumption("Range", spread),
    ]


def _source(asked: Asked, name: str, option: str) -> str:
    origin = "default" if getattr(asked, name) is None else asked.sources.get(name)
    return f"{origin}; {option}" if origin else option


def _of_run(asked: Asked, plan: Plan, currency: str) -> list[Assumption]:
    best, shape = plan.best, plan.best.prediction.work.shape
    model = f"{rounded.count(shape.total_parameters)} parameters"
    model += f", {rounded.count(shape.active_parameters)} active" * (shape.experts > 1)
    model += f", {shape.layers} layers of width {shape.hidden:,}"
    each = rounded.count(best.tokens / shape.active_parameters)
    tokens = f"{rounded.count(best.tokens)}, {each} a parameter"
    stated = [
        Assumption("Model", model, _source(asked, "shape", "--model")),
        Assumption(
            "Tokens", tokens, "--days" if plan.fixed_days else _source(asked, "tokens", "--tokens")
        ),
    ]
    if best.rate is not None:
        price = f"{numbers.money(best.rate, currency)} a GPU-hour"
        source = "--on-demand" if asked.rate is None else _source(asked, "rate", "--rate")
        stated.append(Assumption("Price", price, source))
    return stated


def _of_step(asked: Asked, best: Prediction) -> list[Assumption]:
    work, cluster = best.work, best.cluster
    batch = f"{work.global_batch:,} sequences, {rounded.count(work.tokens_per_step)} tokens"
    logged = asked.tokens_per_step and not asked.batch
    wires = f"{cluster.link_gb_s:g} GB/s each way among {cluster.domain} GPUs"
    wires += f", and {cluster.network_gbps:g} Gbit/s a GPU beyond them"
    stated = [
        Assumption("Sequence", f"{work.seq:,} tokens", _source(asked, "seq", "--seq")),
        Assumption(
            "Batch", batch, "the job's; --batch" if logged else _source(asked, "batch", "--batch")
        ),
        Assumption("Network", wires, "--gpus-per-node, --network"),
        Assumption("Kernels", _KERNELS[work.kernels], _source(asked, "kernels", "--kernels")),
    ]
    return stated + [Assumption("Experts", "all get as many tokens")] * (work.shape.experts > 1)


def _of_failures(asked: Asked, plan: Plan) -> list[Assumption]:
    recovery, seen = plan.best.recovery, asked.failures
    rate = "at the rate of Llama 3, which had 419 in 54 days on 16,384 GPUs"
    if asked.between_failures_s:
        rate = f"every {words.span(asked.between_failures_s)}"
    elif seen and seen.node_s_between:
        node_days = rounded.count(seen.node_s / 86_400)
        rate = f"as measured: {seen.failures:,} jobs lost a node in {node_days} node-days"
    elif seen:
        rate += f"; the records' {seen.failures} node failures are too few to give one"
    saves = f"{words.span(recovery.checkpoints.pause_s)} to write one"
    saves += f", {words.span(recovery.restart_s)} to restart"
    spot = f"interrupted every {words.span(asked.spot_between_s)}, and there again at once"
    return [
        Assumption("Failures", rate, "--fails-every"),
        Assumption("Checkpoints", saves, "--checkpoint-time, --restart"),
        Assumption("Spot", spot, "--interrupted-every"),
    ]
