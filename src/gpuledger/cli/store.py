"""gpuledger import, compact and store"""

from pathlib import Path
from typing import Annotated

from gpuledger.cli import options
from gpuledger.cli.commands import Argument, Group, Option, command


def log(
    *,
    format: options.AnyDataFormat = options.DataFormat.table,
    output: options.Output = None,
    site: options.Site,
) -> None:
    """List the store's imports, collected days and changes.

    \b
    Example:
      gpuledger store log
    """
    from gpuledger.cli.output import show_document
    from gpuledger.config.settings import zone_of
    from gpuledger.ingest.document import log_document
    from gpuledger.ingest.origins import store_log

    settings = site.settings()
    show_document(log_document(store_log(settings), zone_of(settings)), format, output)


def undo(
    origin: Annotated[
        str,
        Argument(
            metavar="ID", help="The import or collected day, as `store log` numbers it: 3 or c12."
        ),
    ],
    *,
    site: options.Stored,
) -> None:
    """Take an import or a collected day out of the store.

    \b
    Example:
      gpuledger store undo 3
    """
    from gpuledger.ingest import origins
    from gpuledger.ingest.document import arguments, counts

    undone = origins.undo(site.settings(), origin)
    entry = undone.entry
    waiting = {"waiting row": entry.waiting_rows} if entry.waiting_rows else {}
    _say(f"Took out {entry.origin.title}: {counts(entry.rows | waiting) or 'no records'}.")
    if entry.origin.is_collected:
        _say("The next `gpuledger collect` reads again what the source still has of it.")
    else:
        _say(f"It was: gpuledger import {arguments(entry)}")
    if undone.closed_periods:
        _say(
            f"Bills up to {undone.closed_periods[-1]} are closed and stand. Whatever this changes "
            "in them is an adjustment on the next bill."
        )


def backup(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder for the copy.")],
    *,
    site: options.Stored,
) -> None:
    """Copy the store, and check the copy.

    Other commands may write to the store meanwhile.

    \b
    Example:
      gpuledger store backup /backups/2026-03-31
    """
    from gpuledger.config.settings import store_of
    from gpuledger.store.backup import back_up

    copy = back_up(store_of(site.settings()), folder)
    _say(f"Copied and checked {copy.files:,} files ({copy.size_bytes / 1e6:,.1f} MB) in {folder}.")
    _say("The copy is a store: read it with --store, or put it in the original's place.")


def forget(
    *,
    user: Annotated[
        str,
        Option(metavar="NAME", help="The user to remove, as `report --by user` shows the name."),
    ],
    site: options.Stored,
) -> None:
    """Remove a person's name from the store for good.

    The names of their jobs go too. The totals stay as they are.

    \b
    Example:
      gpuledger store forget --user vision-03
    """
    from gpuledger.forget import forget
    from gpuledger.render.numbers import counted

    done = forget(site.settings(), user)
    jobs = f", with {counted(done.jobs, 'job')}" * bool(done.jobs)
    _say(f"That user is now {done.alias}{jobs}. Their name and job names are gone from the store.")
    for key in done.renamed:
        _say(f"The {key} of that name was theirs alone, and is {done.alias} too.")
    for key in done.shared:
        _say(f"Other people's jobs have a {key} of that name, which therefore stays.")
    _say(f"Where gpuledger.yaml names them, write {done.alias}. Earlier backups still name them.")


def _say(text: str) -> None:
    from gpuledger.render.text import printable

    print(printable(text))


def import_files(
    *,
    files: Annotated[
        list[Path] | None, Argument(metavar="FILE...", help="The files or folders to add.")
    ] = None,
    format: options.AnyDataFormat = options.DataFormat.table,
    cluster: options.Cluster = None,
    new_cluster: Annotated[
        bool,
        Option(
            "--new-cluster",
            help="Confirm that this is a new cluster, although it resembles one in the store.",
        ),
    ] = False,
    node: options.Node = None,
    covers: options.Covers = None,
    job: options.LogJob = None,
    model: options.LogModel = None,
    ray: options.Ray = None,
    site: options.Site,
) -> None:
    """Add files to the store, for later commands to read.

    A record that is imported twice counts once, and a later record of a job corrects an earlier
    one. With --covers and no file, it states that the store lacks no job of that period.

    \b
    Examples:
      gpuledger import sacct.txt nodes.txt dcgm/
      gpuledger import sacct.txt --covers 2026-03-01..2026-04-01
    """
    from gpuledger.cli.output import show_document
    from gpuledger.config.settings import zone_of
    from gpuledger.ingest import importing
    from gpuledger.ingest.document import import_document
    from gpuledger.ingest.files import Inputs
    from gpuledger.store.ray_workers import on_ray

    inputs, settings = (
        Inputs(files or [], cluster, node, job, model, covers=covers),
        site.settings(),
    )
    with on_ray(ray) as workers:
        result = importing.import_files(inputs, settings, workers, new_cluster=new_cluster)
    show_document(import_document(result, zone_of(settings)), format)


def compact(
    *,
    ray: options.Ray = None,
    site: options.Site,
) -> None:
    """Check the store, and expire its old samples.

    It also rebuilds the rollups, which are the sums that make reports quick.

    \b
    Example:
      gpuledger compact
    """
    from gpuledger.ingest import compaction
    from gpuledger.records.times import from_ms
    from gpuledger.render.text import printable
    from gpuledger.store.ray_workers import on_ray

    settings = site.settings()
    with on_ray(ray) as workers:
        done = compaction.compact(settings, workers)
    print(printable(f"Checked the store in {done.store}"))
    if done.merged_rows:
        print(f"Waiting rows merged: {done.merged_rows:,}")
    if done.rebuilt_files:
        print(f"Damaged rollups rebuilt: {done.rebuilt_files:,}")
    if done.expired.days:
        print(f"Samples before {from_ms(done.expired.end_ms):%Y-%m-%d} (UTC) have expired")


COMMANDS = [
    command(import_files, "import"),
    command(compact),
    Group(
        "store",
        [command(one) for one in (log, undo, backup, forget)],
        help="List, undo, back up or anonymize what the store holds.",
    ),
]
