"""gpuledger service"""

import os
import sys
from contextlib import suppress
from functools import partial
from typing import Annotated

from gpuledger.cli import options
from gpuledger.cli.collect import NamedSources
from gpuledger.cli.commands import Option, command


def run(
    *,
    named: NamedSources,
    every: Annotated[
        str | None,
        Option(
            metavar="INTERVAL",
            help="The time from one round of collecting to the next. Default: "
            "`service.every_s` in the configuration, or 1m.",
        ),
    ] = None,
    host: Annotated[
        str | None,
        Option(
            metavar="ADDRESS",
            help="The address to listen on. Any other than loopback needs a way to sign in. "
            "Default: `service.host`, or 127.0.0.1.",
        ),
    ] = None,
    port: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            max=65535,
            help="The port to listen on. 0 takes a free one. Default: `service.port`, or 8650.",
        ),
    ] = None,
    site: options.PricedSite,
) -> None:
    """Collect, alert and serve the dashboard, in one process.

    It sends messages and frees GPUs only if the configuration asks for that.

    \b
    Examples:
      gpuledger service --slurm
      gpuledger service --kubernetes --prometheus http://prometheus:9090
    """
    from gpuledger.cli.dashboard import announce
    from gpuledger.ingest import collecting
    from gpuledger.service import process
    from gpuledger.service.parts import Site

    config = site.settings()
    every_s = None if every is None else collecting.parse_every_s(every)
    given = {"host": host, "port": port, "every_s": every_s}
    service = config.service.model_copy(update={k: v for k, v in given.items() if v is not None})
    chosen = collecting.chosen_sources(
        config, named.slurm, named.kubernetes, named.prometheus or ()
    )
    config = config.model_copy(update={"service": service, "collect": chosen})
    start_ms = named.start_ms(config)
    if not (sources := collecting.collectors(config)):
        _log("warning: no source is named, so nothing is collected. See `gpuledger doctor`.")
    if not process.run(Site(config, sources, start_ms), _log, partial(announce, service.host)):
        os._exit(0)  # Python would wait for the threads of the part that hangs


def _log(text: str) -> None:
    """One write for each line, so that parts do not mix theirs. A full log stops nothing."""
    from gpuledger.render.text import printable

    with suppress(OSError, ValueError):
        sys.stderr.write(printable(text) + "\n")
        sys.stderr.flush()


COMMANDS = [command(run, "service")]
