"""What was done to a store besides adding records, by whom and when. `store log` lists it."""

import getpass
import json
import time
from dataclasses import asdict, dataclass

from gpuledger.store.manifest import Manifest

_EVENT_KEY = "event/"


@dataclass(frozen=True)
class Event:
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
