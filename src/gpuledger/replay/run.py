"""Policy files and records in, a replay out."""

from collections.abc import Sequence
from pathlib import Path

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.question import Question
from gpuledger.replay import search as searching
from gpuledger.replay.compare import compare
from gpuledger.replay.nearest import PLAIN_POLICIES
from gpuledger.replay.policy import Policy, load_policy
from gpuledger.replay.reading import read_workload
from gpuledger.replay.results import Replay
from gpuledger.replay.trial import HISTORY


def load_policies(paths: Sequence[Path]) -> list[Policy]:
    policies, owners = [], {HISTORY: "the recorded history"}
    for path in paths:
        policies.append(policy := load_policy(path))
        if (name := str(policy.name)) in owners:
            cause = f"the name {name!r} is that of {owners[name]} too"
            raise InputError(cause, "Give each policy its own `name`.", file=path)
        owners[name] = str(path)
    return policies


def replay(
    inputs: Inputs,
    config: Config,
    question: Question,
    policies: Sequence[Policy],
    *,
    search: bool,
    p95_target_s: float | None,
) -> Replay:
    with open_inputs(inputs, config) as book:
        workload = read_workload(book, question, policies)
    policies = policies or PLAIN_POLICIES
    if search:
        return searching.tune(workload, policies, p95_target_s, config.currency)
    return compare(workload, policies, config.currency)
