"""gpuledger explain"""

from pathlib import Path
from typing import Annotated

from gpuledger.cli import options
from gpuledger.cli.commands import Argument, Option, command

Traces = Annotated[
    list[Path] | None,
    Argument(
        metavar="[TRACE]...",
        help="Traces of one run's ranks, or folders. Other files are the records of --job.",
    ),
]
Job = Annotated[
    str | None,
    Option(metavar="ID", help="Scale the causes to this job. With no trace, use its imported one."),
]
Compare = Annotated[
    list[Path] | None,
    Option(metavar="TRACE", help="An earlier trace or folder to set beside it. May be repeated."),
]
Gpu = Annotated[str | None, Option(metavar="MODEL", help="The GPU, if the trace does not name it.")]
Model = Annotated[
    str | None,
    Option(metavar="NAME", help="A preset or a config.json, with @8192 for the sequence length."),
]
Batch = Annotated[
    int | None, Option(metavar="N", min=1, max=2**32, help="Sequences a step, in all.")
]
Layout = Annotated[
    str | None, Option(metavar="KEY=VALUE,...", help="As in `plan train`, such as tp=8,pp=4.")
]
Network = Annotated[str | None, Option(metavar="GBPS", help="Gbit/s for each GPU between nodes.")]


def explain(
    *,
    traces: Traces = None,
    job: Job = None,
    compare: Compare = None,
    gpu: Gpu = None,
    model: Model = None,
    batch: Batch = None,
    layout: Layout = None,
    network: Network = None,
    asked: options.Filter,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    site: options.PricedSite,
) -> None:
    """Say why a run's MFU is low, and what to change, from profiler traces.

    \b
    Examples:
      gpuledger explain traces/ --rate 2.50
      gpuledger explain traces/ --job 4711 --format html --output why.html
      gpuledger explain after/ --compare before/
    """
    from gpuledger.cli.output import show_document
    from gpuledger.explain.command import Options, answer

    given, settings = options.taken(Options, locals()), site.settings()
    show_document(answer(given, settings, asked.question(settings)), format, output)


COMMANDS = [command(explain)]
