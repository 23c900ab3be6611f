"""gpuledger replay"""

from pathlib import Path
from typing import Annotated, Any

from gpuledger.cli import options
from gpuledger.cli.commands import Command, Option, command

Policies = Annotated[
    list[Path] | None,
    Option(
        "--policy",
        metavar="FILE...",
        help="The policy files to compare. Default: first come, first served, with each "
        "kind of backfill.",
    ),
]
JobsOut = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Write the replayed jobs to this CSV file, which gpuledger can read as a jobs table.",
    ),
]
PolicyOut = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Write the first policy to this file, as --search tuned it and with its "
        "timetables written out.",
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
        help="Make --search find the fewest GPUs with which 95% of jobs wait no longer "
        "than this. Default: the p95 wait of the earlier half.",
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
    """Replay past jobs under other scheduling policies.

    \b
    Examples:
      gpuledger replay --policy today.yaml shared.yaml
      gpuledger replay sacct.txt nodes.txt --policy today.yaml --search
    """
    from gpuledger.cli.output import save, show_document
    from gpuledger.replay.command import Options, answer, without_cycle_collector

    given, settings = options.taken(Options, locals() | {"policy": policies}), site.settings()
    with without_cycle_collector():
        found = answer(given, source.inputs(), settings, asked.question(settings), save, output)
        show_document(found, format, output)


COMMANDS = [command(run, "replay", _Command)]
