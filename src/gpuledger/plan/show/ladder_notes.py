"""What `plan ladder` assumes, and what it does not know."""

from gpuledger.plan.ladder import costs, own, rungs
from gpuledger.plan.ladder.hosted import EMBEDDER, PRICE_LIST
from gpuledger.plan.ladder.ladder import Ladder
from gpuledger.plan.ladder.problem import MONTH_S, NEEDS
from gpuledger.plan.show.serve_words import latency, small_money
from gpuledger.render import numbers
from gpuledger.render.answer import Assumption


def short(count: float) -> str:
    """`2.35M`"""
    count = float(f"{count:.3g}")
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:,g}{letter}"
    return f"{count:g}"


def assumptions(ladder: Ladder) -> list[Assumption]:
    problem, model = ladder.problem, ladder.models.own
    changes = problem.changes_per_month
    often = "never changing"
    if changes:
        often = f"changing {short(changes)}× a month"
    queries = f"{short(problem.queries_per_month)} a month, of {problem.question_tokens:,} tokens"
    queries += f" with answers of {problem.answer_tokens:,}"
    needs = "; ".join(meaning for need, meaning in NEEDS.items() if need in problem.needs)
    retrieval = f"{rungs.RETRIEVED_TOKENS:,} tokens a query; a change touches"
    retrieval += f" {numbers.percent(costs.CHANGED_SHARE)} of the index; priced as {EMBEDDER}"
    price = model.offer.hourly
    gpus = f"{model.shape.name} on {model.offer.gpu.name}"
    gpus += "" if price is None else f" at {numbers.money(price, 'USD')} an hour"
    gpus += f", held day and night for {own.PEAK_TO_MEAN}× the mean load at"
    gpus += f" {latency(own.TARGETS.itl_s)} a token"
    tuned, new = (
        f"{short(each.rung.first_training_tokens)} tokens"
        f" and {numbers.quantity(each.training_gpu_hours)} GPU-hours"
        for each in ladder.rungs[3:]
    )
    training = (
        f"one run at {numbers.percent(own.MFU)} MFU: {tuned} to fine-tune, {new} from scratch"
    )
    training += ", which is Chinchilla's optimum and far less than open models get"
    return [
        Assumption("Knowledge", f"{short(problem.knowledge_tokens)} tokens, {often}"),
        Assumption("Queries", queries, "--input-tokens, --output-tokens"),
        Assumption("Needs", needs or "right answers from the knowledge, and no more", "--need"),
        *([] if "private" in problem.needs else _api(ladder)),
        Assumption("Retrieval", retrieval),
        Assumption("Own GPUs", gpus, "--model, --gpu"),
        Assumption("Training", training),
    ]


def missing(ladder: Ladder) -> list[str]:
    said = []
    if ladder.models.own.offer.hourly is None:
        said.append("GPUs have no price, and none is assumed: give --rate, or `rates`.")
    if not any(each.setup for each in ladder.rungs):
        said.append("Staff, data and a search index are not counted: give --setup, as in rag=20k.")
    if "provenance" in ladder.problem.needs:
        tokens = short(rungs.pretraining_tokens(ladder.models.own))
        said.append(f"Training from scratch needs {tokens} tokens that you may use.")
    quality = "How good the answers are is not predicted: test each rung on your own questions."
    if any(each.rung.retraining_tokens for each in ladder.working):
        quality += " Weights recall facts less reliably than a prompt does."
    return [*said, quality]


def _api(ladder: Ladder) -> list[Assumption]:
    hosted, problem = ladder.models.hosted, ladder.problem
    prompt, answer, cached = (
        small_money(1000 * cost, "USD")
        for cost in (hosted.cost(1000), hosted.cost(0, 1000), hosted.cost(1000, read=1000))
    )
    prices = f"{hosted.name}, {prompt} a million tokens in, {cached} cached and {answer} out"
    hits = costs.cache_hit_share(problem.queries_per_month / MONTH_S, problem.changes_every_s)
    cache = f"it lasts {costs.CACHE_LIFE_S // 60} minutes from its last use"
    cache += f", so {numbers.percent(hits)} of the queries find it"
    return [Assumption("API", prices, f"{PRICE_LIST}; --api-model"), Assumption("Cache", cache)]
