"""What surrounds every page, and the pages that show no data."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib import resources

from gpuledger.ledger.show.report.headline import GENERATED
from gpuledger.ledger.show.selection import only_where
from gpuledger.render import dates
from gpuledger.render.pages import render_page
from gpuledger.render.prose import kind_name
from gpuledger.service.show.links import Links

FILTERS = ("team", "user", "project", "queue", "kind", "gpu_model", "node", "cluster")


@dataclass(frozen=True)
class Frame:
    links: Links
    signed_in: bool
    teams: tuple[str, ...] | None
    can_sign_out: bool
    generated: bool
    records: tuple[datetime, datetime] | None  # None on a page that shows no data
    timezone: str

    def render(self, template: str, **values: object) -> str:
        return render_page(
            f"dashboard/{template}.html",
            frame=self,
            links=self.links,
            generated=GENERATED if self.generated else "",
            records_end=self.records and dates.moment(self.records[1], self.timezone)[:16],
            FILTERS=FILTERS,
            selection=self.selection(),
            kind_name=kind_name,
            assets=_assets_digest(),
            **values,
        )

    def selection(self) -> str:
        """The filters in words, with the teams that the viewer is held to."""
        if not self.records or self.links.page == "job":
            return ""
        return only_where(({"team": self.teams} if self.teams else {}) | self.links.where())

    def one_team(self) -> str | None:
        teams = [value for key, value in self.links.pairs if key == "team"] or self.teams or ()
        return teams[0] if len(teams) == 1 else None


def empty(frame: Frame) -> str:
    return frame.render("empty")


def problem(frame: Frame, cause: str, cure: str) -> str:
    return frame.render("problem", cause=cause[:1].upper() + cause[1:], cure=cure)


def sign_in(frame: Frame, then: str, *, failed: bool, printed: bool) -> str:
    """`printed`: the token is the one that the command made, and not a configured one."""
    return frame.render("sign_in", then=then, failed=failed, printed=printed)


def style() -> str:
    return _asset("style.css") + _asset("dashboard/style.css")


def script() -> str:
    return _asset("dashboard/script.js")


def _asset(name: str) -> str:
    return resources.files("gpuledger.render").joinpath(f"templates/{name}").read_text("utf-8")


@cache
def _assets_digest() -> str:
    return hashlib.sha256((style() + script()).encode()).hexdigest()[:12]
