"""Which teams and departments make up each department."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo
from itertools import combinations
from typing import Annotated, Any

from gpuledger.config.section import ONE_OR_MANY, Dated, Name, problem


class Member(Dated):
    """A team, a glob of teams, or another department. A bare name is a member at all times."""

    team: Name
    """A team, a glob of teams, or another department."""

    @classmethod
    def prepare(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"team": given}


Members = Annotated[list[Member], ONE_OR_MANY]


def check_departments(departments: Mapping[str, Sequence[Member]], zone: tzinfo) -> None:
    """Raise a `problem` unless they make a tree at every moment."""
    homes: dict[str, list[tuple[str, Member]]] = {}
    for name, members in departments.items():
        if not name or "/" in name or name == "unknown":
            cure = "Choose a name without a /. To nest it, list it in the department above."
            raise problem(f"a department cannot be called {name!r}", cure, "departments", name)
        for member in members:
            if member.team != name:  # a team may have its department's name
                homes.setdefault(member.team, []).append((name, member))
    for team, places in homes.items():
        for (first, one), (second, two) in combinations(places, 2):
            if first != second and one.shared_span(two, zone):
                cure = f"Keep one, or date the move: {{team: {team}, until: 2026-03-01}}."
                raise problem(f"{team!r} is in {first} too", cure, "departments", second)
    for name in departments:
        above, seen = {name}, set[str]()
        while above := {home for one in above for home, _ in homes.get(one, ())} - seen:
            if name in above:
                cure = "Take it out of the departments beneath it."
                raise problem(f"{name!r} is a part of itself", cure, "departments", name)
            seen |= above
