"""A store's log: where its records came from, and what else was done to it.

An origin is a numbered import, or one source's collection for one UTC day.
Each origin's records are kept under kinds of their own, such as `attempts@3`, beside the merged
ones that questions read. Where one origin fills a part alone, both kinds name the same file.
"""

import getpass
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, astuple, dataclass, field, replace
from typing import Any

import pyarrow as pa

from gpuledger.records.times import DAY_MS, from_ms
from gpuledger.store.manifest import DatedNotice, Manifest, StoredFile

FORMAT_1 = "0"  # all that a store held before it kept origins
_ORIGIN_KEY, _EVENT_KEY = "origin/", "event/"
# The kind `files`, which only imports have.
FILES = pa.schema(
    [
        ("path", pa.string()),
        ("format", pa.string()),  # null: passed over
        ("sha256", pa.string()),
        ("records", pa.int64()),
        ("tables", pa.list_(pa.string())),
        ("zoneless", pa.bool_()),  # some of its times carry no zone
    ]
)

# The id of the origin that rows of this table and UTC day (None in an import) belong to.
OriginOf = Callable[[str, int | None], str]


@dataclass(frozen=True)
class Origin:
    id: str  # 1, 2, ... of imports; c1, c2, ... of collected records
    time_ms: int  # when its first records came
    user: str
    source: str | None = None  # the collector's name
    day: int | None = None  # that it was read for, counted from 1970
    # A source lists nodes only as they are now, so they are kept apart from what can be read again.
    of_nodes: bool = False
    paths: list[str] = field(default_factory=list)  # the first files or folders named
    file_count: int = 0
    options: dict[str, str] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)  # of an import: read, by table
    spans_ms: list[list[int]] = field(default_factory=list)  # that an import vouches for
    notices: list[list[str | int]] = field(default_factory=list)
    mends: list[list[str | int]] = field(default_factory=list)  # earlier origins' notices
    undone_ms: int | None = None

    @property
    def is_collected(self) -> bool:
        return self.id.startswith("c")

    @property
    def title(self) -> str:
        if self.id == FORMAT_1:
            return "the records of store format 1"
        if not self.is_collected:
            return f"import {self.id}"
        if self.day is None:
            return "what waited in store format 1"
        what = "the node listings" if self.of_nodes else "what was collected"
        return f"{what} from {self.source} for {from_ms(self.day * DAY_MS):%Y-%m-%d}"

    @property
    def dated_notices(self) -> set[DatedNotice]:
        return _as_notices(self.notices)

    def with_notices(self, notices: Iterable[DatedNotice]) -> "Origin":
        both = sorted(self.dated_notices.union(notices))
        return replace(self, notices=[list(astuple(notice)) for notice in both])

    def save(self, manifest: Manifest) -> None:
        manifest.state[_ORIGIN_KEY + self.id] = json.dumps(asdict(self))


def origins(manifest: Manifest) -> dict[str, Origin]:
    """By id, undone ones too: imports in order, then what was collected."""
    found = (
        Origin(**json.loads(v)) for key, v in manifest.state.items() if key.startswith(_ORIGIN_KEY)
    )
    ordered = sorted(found, key=lambda origin: (origin.is_collected, len(origin.id), origin.id))
    return {origin.id: origin for origin in ordered}


def standing_notices(manifest: Manifest) -> set[DatedNotice]:
    """Those of all origins, less those that a later import mended."""
    standing: set[DatedNotice] = set()
    for origin in origins(manifest).values():
        standing -= _as_notices(origin.mends)
        standing |= origin.dated_notices
    return standing


def _as_notices(rows: Iterable[list[Any]]) -> set[DatedNotice]:
    return {DatedNotice(*row) for row in rows}


def new_origin(manifest: Manifest, prefix: str = "") -> Origin:
    """With the next id, which no undone origin has had. It is not saved yet."""
    ids = (
        key.removeprefix(_ORIGIN_KEY + prefix)
        for key in manifest.state
        if key.startswith(_ORIGIN_KEY)
    )
    number = max((int(each) for each in ids if each.isdecimal()), default=0) + 1
    return Origin(f"{prefix}{number}", time.time_ns() // 1_000_000, current_user())


def only(origin_id: str) -> OriginOf:
    return lambda table, day: origin_id


def of_collector(manifest: Manifest, source: str) -> OriginOf:
    """Makes an origin when a day's first records come."""
    ids = {
        (origin.day, origin.of_nodes): origin.id
        for origin in origins(manifest).values()
        if origin.source == source and not origin.undone_ms
    }

    def origin_of(table: str, day: int | None) -> str:
        if (key := (day, table == "nodes")) not in ids:
            origin = replace(new_origin(manifest, "c"), source=source, day=day, of_nodes=key[1])
            origin.save(manifest)
            ids[key] = origin.id
        return ids[key]

    return origin_of


def own_kind(kind: str, origin_id: str) -> str:
    return f"{kind}@{origin_id}"


def split_kind(kind: str) -> tuple[str, str]:
    """The merged kind, and the origin's id: '' for a merged or derived file."""
    merged, _, origin_id = kind.partition("@")
    return merged, origin_id


def shares_by_part(manifest: Manifest, kind: str) -> dict[str, dict[str, StoredFile]]:
    """For each part of a merged kind, the files that it is made of, by origin."""
    shares: dict[str, dict[str, StoredFile]] = defaultdict(dict)
    for file in manifest.files.values():
        if file.kind.startswith(f"{kind}@"):
            shares[file.part][split_kind(file.kind)[1]] = file
    return shares


@dataclass(frozen=True)
class Event:
    """Something that was done to a store besides adding records."""

    time_ms: int
    user: str
    action: str  # undo, close, reopen, forget or migrate
    detail: str


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def log_event(manifest: Manifest, action: str, detail: str) -> None:
    event = Event(time.time_ns() // 1_000_000, current_user(), action, detail)
    manifest.state[f"{_EVENT_KEY}{len(events(manifest)) + 1:06d}"] = json.dumps(asdict(event))


def events(manifest: Manifest) -> list[Event]:
    """Oldest first."""
    keys = sorted(key for key in manifest.state if key.startswith(_EVENT_KEY))
    return [Event(**json.loads(manifest.state[key])) for key in keys]
