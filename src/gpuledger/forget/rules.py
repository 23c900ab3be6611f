"""Keeping a forgotten person's jobs with their teams, projects and kinds.

Rules may match the names that are about to go. So each job gets a label for every rule that it
fits, and the store keeps a copy of the rule that matches that label instead.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from gpuledger.config import Match, Rule
from gpuledger.config.globs import fits
from gpuledger.store.forgotten import Forgotten

Row = dict[str, Any]

_COLUMNS = {"account": "team", **{key: key for key in ("queue", "name", "user", "qos", "cluster")}}


class Marks:
    def __init__(self, person: Forgotten, jobs: Sequence[Row]) -> None:
        self._person, self._jobs = person, jobs
        self._numbers: dict[str, int] = {}  # of each match
        self.by_holder: dict[int, set[str]] = defaultdict(set)

    def standing_in(self, rules: Sequence[Rule]) -> list[Row]:
        """Rules to put before `rules`, so that these jobs fare as they do now."""
        fitting = [
            (rule, holders)
            for rule in rules
            if (holders := [job["holder"] for job in self._jobs if _fits(rule.match, job)])
        ]
        while fitting and not self._needs_names(fitting[-1][0].match):
            fitting.pop()
        copies = []
        for rule, holders in fitting:
            number = self._numbers.setdefault(repr(rule.match), len(self._numbers) + 1)
            key = f"gpuledger/{self._person.alias}-rule-{number}"
            for holder in holders:
                self.by_holder[holder].add(f"{key}=fits")
            terms = rule.model_dump(mode="json", by_alias=True, exclude_defaults=True)
            copies.append(terms | {"match": {"labels": {key: ["fits"]}}})
        return copies

    def _needs_names(self, match: Match) -> bool:
        lost = {*self._person.columns, "name"}
        return bool(match.labels) or any(getattr(match, k) for k in _COLUMNS if _COLUMNS[k] in lost)


def _fits(match: Match, job: Mapping[str, Any]) -> bool:
    labels = dict(label.partition("=")[::2] for label in job["labels"] or ())
    tests = [(job[column], getattr(match, key)) for key, column in _COLUMNS.items()]
    tests += [(labels.get(key), patterns) for key, patterns in match.labels.items()]
    return all(any(fits(each, value) for each in patterns) for value, patterns in tests if patterns)
