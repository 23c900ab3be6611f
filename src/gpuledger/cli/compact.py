"""gpuledger compact"""

from gpuledger.cli import options


def run(
    timezone: options.Timezone = None,
    ray: options.Ray = None,
    config: options.ConfigFile = None,
    store: options.Store = None,
) -> None:
    """Check the store, merge what waits, and expire old samples.

    \b
    Example:
      gpuledger compact && gpuledger report
    """
    from gpuledger.config.settings import settle
    from gpuledger.ingest.compaction import compact
    from gpuledger.records.times import from_ms
    from gpuledger.render.text import printable
    from gpuledger.store.ray_workers import on_ray

    settings = settle(config, store, timezone)
    with on_ray(ray) as workers:
        done = compact(settings, workers)
    print(printable(f"Waiting rows merged into the store in {done.store}: {done.merged_rows:,}"))
    if done.rebuilt_files:
        print(f"Damaged rollups rebuilt: {done.rebuilt_files:,}")
    if done.expired.days:
        print(f"Samples before {from_ms(done.expired.end_ms):%Y-%m-%d} (UTC) have expired")
