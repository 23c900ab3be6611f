"""A heat map's rows, with their words and links."""

from itertools import pairwise
from typing import Any

from gpuledger.ledger.show import ratios
from gpuledger.render.charts import heat as heat_chart
from gpuledger.service.show.links import Links
from gpuledger.service.show.results import Band, Heat


def heat_map(links: Links, heat: Heat, show: str) -> dict[str, Any]:
    names = heat_chart.step_names(heat.edges, heat.timezone)
    return {
        "show": show,
        "members": heat.members,
        "shown": sum(band.count for band in heat.bands),
        "per_row": max((band.count for band in heat.bands), default=1),
        "legend": heat_chart.legend(show),
        "ticks": heat_chart.ticks(heat.edges, heat.timezone),
        "steps": [
            (start.timestamp(), end.timestamp(), name)
            for (start, end), name in zip(pairwise(heat.edges), names, strict=True)
        ],
        "rows": [
            {
                "name": band.first if band.count == 1 else f"{band.first} – {band.last}",
                "cluster": band.cluster,
                "address": _band_address(links, band),
                "value": ratios.cell(band.total, show),
                "summary": heat_chart.tip(band.total).replace("|", ", "),
                "cells": zip(
                    heat_chart.cells(band.cells, heat.edges, show),
                    [step for step, cell in enumerate(band.cells) if cell],
                    strict=True,
                ),
            }
            for band in heat.bands
        ],
    }


def _band_address(links: Links, band: Band) -> str | None:
    if band.count > 1:
        return links.here(offset=band.offset, count=band.count)
    if links.page == "job":
        return None
    return links.to("jobs", node=band.first, **({"cluster": band.cluster} if band.cluster else {}))
