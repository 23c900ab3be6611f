"""gpuledger now and mail"""

import getpass
from enum import StrEnum
from typing import Annotated

from gpuledger.cli import options, remote
from gpuledger.cli.commands import Argument, command


def now(
    *,
    live: options.Live,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    server: remote.ServerUrl = None,
    site: options.PricedSite,
) -> None:
    """Show which GPUs are busy, idle or free, and who waits.

    It asks the scheduler and Prometheus, so it needs no store.

    \b
    Examples:
      gpuledger now
      gpuledger now --prometheus http://prometheus:9090 --rate 2.50
    """
    if remote.answered("now", server, site, live, format, output):
        return
    from gpuledger.cli.output import show_document
    from gpuledger.now.document import now_document
    from gpuledger.now.survey import survey

    show_document(now_document(survey(live.settle(site.settings()))), format, output)


class Switch(StrEnum):
    on = "on"
    off = "off"


def mail(
    turn: Annotated[
        Switch | None,
        Argument(
            metavar="[on|off]",
            help="Turn the mail on or off. If you give neither, the present setting is printed.",
        ),
    ] = None,
    *,
    server: remote.ServerUrl = None,
    site: options.Stored,
) -> None:
    """Turn the mail about your own jobs off or on.

    That is the mail when one of your jobs ends, and the mail about a script that keeps wasting
    GPUs.

    \b
    Example:
      gpuledger mail off
    """
    if remote.answered("mail", server, site, options.Live(), "table", None, turn=turn):
        return
    from gpuledger.config.settings import store_of
    from gpuledger.errors import InputError
    from gpuledger.notify import job_mail
    from gpuledger.store import manifest

    config, user = site.settings(), getpass.getuser()
    if not manifest.load(store_of(config)).files:
        raise InputError(
            "there is no service or store here that would send such mail",
            "Name the service with --server URL, or submit a job with "
            f"--comment={job_mail.NO_MAIL}.",
        )
    if turn:
        job_mail.set_opted_out(store_of(config), user, turn == Switch.off)
    print(job_mail.setting_in_words(config, user))


COMMANDS = [command(now), command(mail)]
