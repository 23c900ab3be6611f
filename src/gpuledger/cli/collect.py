"""gpuledger collect and doctor"""

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from gpuledger import progress
from gpuledger.cli import options
from gpuledger.cli.commands import Option, command

if TYPE_CHECKING:
    from gpuledger.config import Config
    from gpuledger.ingest.collecting import Collected
    from gpuledger.notify.alerting import Fired

_LOGGED_PROGRESS_S = 10


@dataclass(frozen=True, kw_only=True)
class NamedSources:
    """The options that `collect` and `service` share."""

    slurm: Annotated[
        bool,
        Option("--slurm", help="Collect from Slurm, with its configured settings if it has any."),
    ] = False
    kubernetes: Annotated[
        bool,
        Option(
            "--kubernetes",
            help="Collect from Kubernetes, with its configured settings if it has any.",
        ),
    ] = False
    prometheus: Annotated[
        list[str] | None,
        Option(
            metavar="URL", help="Collect from this Prometheus or VictoriaMetrics. May be repeated."
        ),
    ] = None
    start: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Fetch history back to this time, or to this long ago, as in 90d. Default: a "
            "first run goes back to the start of last month, in whichever time zone that "
            "is earliest.",
        ),
    ] = None

    def start_ms(self, settings: "Config") -> int | None:
        from gpuledger.ingest.collecting import parse_past_ms

        return None if self.start is None else parse_past_ms(self.start, "--start", settings)


def collect(
    *,
    named: NamedSources,
    end: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Read nothing after this time. With --start it fills one stretch, which later "
            "runs do not join to the present. Default: now.",
        ),
    ] = None,
    every: Annotated[
        str | None,
        Option(
            metavar="INTERVAL",
            help="Repeat at this interval, from 1s to 31d, until stopped. Default: run once, "
            "as for cron.",
        ),
    ] = None,
    site: options.Site,
) -> None:
    """Fetch new records from live systems into the store.

    If you name sources, it reads only those. Otherwise it reads every source in the configuration,
    training logs included.

    \b
    Examples:
      gpuledger collect --slurm --every 1m
      gpuledger collect --kubernetes --prometheus http://prometheus:9090
    """
    from gpuledger.ingest.collecting import collectors, parse_every_s, parse_past_ms, rounds
    from gpuledger.notify import job_mail
    from gpuledger.notify.alerting import fire_alerts

    settings = site.settings()
    start_ms = named.start_ms(settings)
    end_ms = None if end is None else parse_past_ms(end, "--end", settings)
    every_s = None if every is None else parse_every_s(every)
    sources = collectors(
        settings, slurm=named.slurm, kubernetes=named.kubernetes, prometheus=named.prometheus or ()
    )
    with closing(_Log()) as log:
        for results in rounds(sources, settings, start_ms, every_s, log.doing, log.done, end_ms):
            log.alerted(fire_alerts(settings, sources, time.time_ns() // 1_000_000))
            log.alerted(job_mail.mail_guarded(settings, time.time_ns() // 1_000_000))
            if every_s is None and any(result.error for result in results):
                raise SystemExit(1)


class _Log:
    """A terminal gets one line of progress that is redrawn; a log, a line now and then."""

    def __init__(self) -> None:
        self._told_s, self._under_way = time.monotonic(), ExitStack()
        self._task: progress.Task | None = None
        self._warnings: dict[str, list[str]] = {}

    def doing(self, source: str, what: str) -> None:
        from gpuledger.cli.output import tell

        if progress.watcher():
            self._task = self._task or self._under_way.enter_context(progress.task(""))
            self._task.what = f"{source}: {what}"
        elif time.monotonic() - self._told_s >= _LOGGED_PROGRESS_S:
            tell(f"{source}: {what}")
            self._told_s = time.monotonic()

    def close(self) -> None:
        self._under_way.close()
        self._task = None

    def done(self, result: "Collected") -> None:
        from gpuledger.cli.output import tell, warn
        from gpuledger.render.text import printable

        self.close()
        self._told_s = time.monotonic()
        told = self._warnings.get(result.source, [])
        warn([text for text in result.warnings if text not in told])
        self._warnings[result.source] = result.warnings
        if result.rows or not result.error:
            print(printable(f"{result.source}: {result.summary()}"), flush=True)
        if result.error:
            tell(f"error: {result.source}: {result.error}")

    def alerted(self, fired: "Fired") -> None:
        from gpuledger.cli.output import warn
        from gpuledger.render.text import printable

        for line in fired.sent:
            print(printable(line), flush=True)
        warn(list(dict.fromkeys(fired.warnings)))


def doctor(
    *,
    source: options.Source,
    asked: options.Span,
    slurm: Annotated[bool, Option("--slurm", help="Check Slurm, and the store.")] = False,
    kubernetes: Annotated[
        bool, Option("--kubernetes", help="Check Kubernetes, and the store.")
    ] = False,
    prometheus: Annotated[
        list[str] | None,
        Option(metavar="URL", help="Check this Prometheus, and the store. May be repeated."),
    ] = None,
    format: options.AnyDataFormat = options.DataFormat.table,
    output: options.Output = None,
    site: options.PricedSite,
) -> None:
    """Check what is connected, and say how to add the rest.

    If you give files, it checks how well they join. If you name no source, it checks the configured
    sources and the store. With none of those either, it looks at this machine and contacts no
    server.

    \b
    Examples:
      gpuledger doctor
      gpuledger doctor --slurm --prometheus http://prometheus:9090
    """
    from gpuledger.cli.output import show_document
    from gpuledger.doctor.document import document
    from gpuledger.doctor.examine import examine
    from gpuledger.ingest.collecting import chosen_sources, collectors

    settings, chosen = site.settings(), []
    if slurm or kubernetes or prometheus or not source.files:
        chosen = collectors(
            settings, slurm=slurm, kubernetes=kubernetes, prometheus=prometheus or ()
        )
    named = chosen_sources(settings, slurm, kubernetes, prometheus or ())
    diagnosis = examine(source.inputs(), settings, chosen, asked.start, asked.end, named)
    show_document(document(diagnosis), format, output)
    raise SystemExit(1 if diagnosis.count("problem") else 0)


COMMANDS = [command(collect), command(doctor)]
