"""gpuledger import"""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpuledger.cli import options


def run(
    files: Annotated[
        list[Path] | None, Argument(metavar="FILE...", help="Files or folders.")
    ] = None,
    format: options.AnyDataFormat = options.DataFormat.table,
    timezone: options.Timezone = None,
    cluster: options.Cluster = None,
    new_cluster: Annotated[
        bool, Option("--new-cluster", help="The cluster is new, though it resembles a stored one.")
    ] = False,
    node: options.Node = None,
    covers: options.Covers = None,
    job: options.LogJob = None,
    model: options.LogModel = None,
    ray: options.Ray = None,
    config: options.ConfigFile = None,
    store: options.Store = None,
) -> None:
    """Keep files in the store. Repeats count once, and a later record corrects a job.

    Given --covers and no file, it states that the store lacks no job of that time.

    \b
    Example:
      gpuledger import sacct.txt nodes.txt dcgm/ && gpuledger report --by week
    """
    from gpuledger.cli.output import Views, show
    from gpuledger.config.settings import settle, zone_of
    from gpuledger.ingest import imported
    from gpuledger.ingest.files import Inputs
    from gpuledger.ingest.importing import import_files
    from gpuledger.store.ray_workers import on_ray

    inputs, settings = (
        Inputs(files or [], cluster, node, job, model, covers=covers),
        settle(config, store, timezone),
    )
    with on_ray(ray) as workers:
        result = import_files(inputs, settings, workers, new_cluster=new_cluster)
    views = Views(
        partial(imported.draw, zone=zone_of(settings)), imported.as_json, imported.as_rows
    )
    show(result, views, format, None, result.warnings)
