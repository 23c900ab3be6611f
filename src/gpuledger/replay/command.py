"""`gpuledger replay`, from its options to its document and the files that it writes."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.ingest.files import Inputs
from gpuledger.ledger.question import Question
from gpuledger.parsing.durations import duration_s
from gpuledger.render.document import Document
from gpuledger.replay import export
from gpuledger.replay.document import document
from gpuledger.replay.search import load_policies, replay


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of `gpuledger replay`, as they are typed."""

    policy: list[Path] | None
    search: bool
    p95_wait: str | None
    jobs_out: Path | None
    policy_out: Path | None


def answer(
    given: Options,
    inputs: Inputs,
    config: Config,
    question: Question,
    save: Callable[[Path, bytes, str], None],
    output: Path | None = None,
) -> Document:
    """`save` writes the file of an option. `output` is where the caller will write the result."""
    if (wait := given.p95_wait) is not None and not given.search:
        raise InputError("--p95-wait is the target of a search", "Add --search.")
    target_s = None if wait is None else duration_s(wait, "--p95-wait", short=True)
    targets = {"--output": output, "--jobs-out": given.jobs_out, "--policy-out": given.policy_out}
    _check_targets(targets, [*(inputs.paths or ()), *(given.policy or ())])
    policies = load_policies(given.policy or ())
    result = replay(inputs, config, question, policies, search=given.search, p95_target_s=target_s)
    if given.jobs_out:
        save(given.jobs_out, export.jobs_table(result).encode(), "--jobs-out")
    if given.policy_out:
        save(given.policy_out, export.first_policy_file(result).encode(), "--policy-out")
    return document(result)


@contextmanager
def without_cycle_collector() -> Iterator[None]:
    """In a replay it would only walk millions of live objects, again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _check_targets(targets: dict[str, Path | None], inputs: Sequence[Path]) -> None:
    """Before the replay, which can take minutes."""
    paths = {option: path.resolve() for option, path in targets.items() if path}
    for option, path in paths.items():
        if path in map(Path.resolve, inputs):
            raise InputError(f"{option} is one of the inputs", "Choose another file.", file=path)
        if path.is_dir():
            raise InputError(f"{option} is a folder", "Name a file.", file=path)
        if not path.parent.is_dir():
            raise InputError(f"the folder of {option} does not exist", "Make it.", file=path)
    for one, other in combinations(paths, 2):
        if paths[one] == paths[other]:
            raise InputError(f"{one} and {other} are one file", "Choose two.", file=paths[one])
