"""What the configuration says that a GPU-hour costs now."""

import time

from gpuledger.config import Config
from gpuledger.config.settings import zone_of
from gpuledger.plan.buy.prices import configured


def rates_today(
    config: Config, gpu_model: str, cluster: str | None = None
) -> tuple[dict[str, float | None], dict[str, str], list[str]]:
    """The rates, their sources, and doubts. GPUs that are paid for anyway are used first."""
    prices, notes = configured(config, gpu_model, cluster, int(time.time() * 1e3), zone_of(config))
    usual = next((terms for terms in ("owned", "reserved") if terms in prices.hourly), "on_demand")
    names = {"rate": usual, "on_demand_rate": "on_demand", "spot_rate": "spot"}
    return (
        {name: prices.middle(terms) for name, terms in names.items()},
        {name: prices.sources.get(terms, "") for name, terms in names.items()},
        notes,
    )
