"""gpuledger replay"""

import gc
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

from gpuledger.cli import options
from gpuledger.cli.commands import Command, Option, command
from gpuledger.errors import InputError
from gpuledger.parsing.durations import duration_s

Policies = Annotated[
    list[Path] | None,
    Option(
        "--policy",
        metavar="FILE...",
        help="Policy files. Default: first come, first served, with each kind of backfill.",
    ),
]
JobsOut = Annotated[
    Path | None, Option(metavar="FILE", help="Write the replayed jobs here, as a jobs table.")
]
PolicyOut = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="Write the first policy here, as tuned, with its timetables derived."
    ),
]
Search = Annotated[
    bool,
    Option(
        "--search",
        help="Tune the first policy's quotas and find the fewest GPUs on the earlier half of the "
        "jobs, and report on the later half.",
    ),
]
P95Wait = Annotated[
    str | None,
    Option(
        "--p95-wait",
        metavar="TIME",
        help="The wait that the fewest GPUs must keep. Default: that of the earlier half.",
    ),
]


class _Command(Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`--policy a.yaml b.yaml` names two policies, as a shell's `*.yaml` does."""
        spelled: list[str] = []
        for word in args:
            follows_policy = spelled[-2:-1] == ["--policy"] and not word.startswith("-")
            if follows_policy and word.endswith((".yaml", ".yml")):
                spelled.append("--policy")
            spelled += word.split("=", 1) if word.startswith("--policy=") else [word]
        return super().parse_args(ctx, spelled)

    def invoke(self, ctx: Any) -> Any:
        """The cycle collector would only walk millions of live objects, again and again."""
        gc.disable()
        try:
            return super().invoke(ctx)
        finally:
            gc.enable()


def run(
    *,
    source: options.Source,
    asked: options.Filter,
    policies: Policies = None,
    jobs_out: JobsOut = None,
    search: Search = False,
    p95_wait: P95Wait = None,
    policy_out: PolicyOut = None,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    site: options.PricedSite,
) -> None:
    """Compare scheduling policies on the recorded jobs.

    \b
    Example:
      gpuledger replay sacct.txt nodes.txt --policy today.yaml shared.yaml
    """
    from gpuledger.cli.output import save, show_document
    from gpuledger.replay import document, export
    from gpuledger.replay.search import load_policies, replay

    if p95_wait is not None and not search:
        raise InputError("--p95-wait is the target of a search", "Add --search.")
    target_s = None if p95_wait is None else duration_s(p95_wait, "--p95-wait", short=True)
    targets = {"--output": output, "--jobs-out": jobs_out, "--policy-out": policy_out}
    _check_targets(targets, [*(source.files or ()), *(policies or ())])
    settings = site.settings()
    question = asked.question(settings)
    given = load_policies(policies or ())
    result = replay(
        source.inputs(), settings, question, given, search=search, p95_target_s=target_s
    )

    if jobs_out:
        save(jobs_out, export.jobs_table(result).encode(), "--jobs-out")
    if policy_out:
        save(policy_out, export.first_policy_file(result).encode(), "--policy-out")
    show_document(document.document(result), format, output)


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


COMMANDS = [command(run, "replay", _Command)]
