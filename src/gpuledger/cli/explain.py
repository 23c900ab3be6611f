"""gpuledger explain"""

from pathlib import Path
from typing import Annotated

from gpuledger.cli import options
from gpuledger.cli.commands import Argument, Option, command

Traces = Annotated[
    list[Path] | None,
    Argument(
        metavar="[TRACE]...",
        help="The PyTorch profiler traces of one run's ranks, or folders of them. Any "
        "other files are read as the records of --job.",
    ),
]
Job = Annotated[
    str | None,
    Option(
        metavar="ID",
        help="Scale the causes to this job's hours and cost. Its records come from the "
        "other files, or else from the store. If you give no trace, the job's "
        "imported one is used.",
    ),
]
Compare = Annotated[
    list[Path] | None,
    Option(
        metavar="TRACE",
        help="Compare with this earlier trace, or folder of traces. May be repeated.",
    ),
]
Gpu = Annotated[
    str | None, Option(metavar="MODEL", help="The GPU model, if the trace does not name it.")
]
Model = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The model, if neither the trace nor the job's log says: a preset or a "
        "config.json. Add the sequence length as in llama-3-8b@8192.",
    ),
]
Batch = Annotated[
    int | None,
    Option(
        metavar="N",
        min=1,
        max=2**32,
        help="The number of sequences in a step over all GPUs, if neither the trace nor "
        "the log says.",
    ),
]
Layout = Annotated[
    str | None,
    Option(
        metavar="KEY=VALUE,...",
        help="The run's parallelism, such as tp=8,pp=4, if neither the trace nor the log "
        "says. The keys are those of `plan train --layout`.",
    ),
]
Network = Annotated[
    str | None, Option(metavar="GBPS", help="Each GPU's bandwidth between nodes, in Gbit/s.")
]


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
    """Say why a run's MFU is low, from profiler traces.

    It ranks the causes and says what to change. HTML adds a waterfall from peak to achieved speed,
    one step's timeline and a map of the ranks.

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
