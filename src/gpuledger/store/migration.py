"""From earlier store formats to today's. No file is rewritten, so that is one commit of the list.

Readers take it in memory, and the first writer commits it. Format 2 added origins. Format 3 keeps
new job records by day, beside any weekly files from before.
"""

import json
from dataclasses import replace

from gpuledger.records.batch import TABLES
from gpuledger.store.manifest import FORMAT_VERSION, Manifest
from gpuledger.store.origins import FORMAT_1, log_event, new_origin, own_kind

# Format 1 kept no spans. Working them out needs the site's zone, so it waits for the next merge.
# Until then this key holds the collectors' cursors as they were, by source.
SPANS_OWED = "format_1/spans_owed"
_CURSOR = "collect/cursor/"


def upgraded(old: Manifest) -> Manifest:
    """A copy in today's format."""
    new = old.copy()
    if old.version == FORMAT_VERSION:
        return new
    new.version = FORMAT_VERSION
    if not old.files:
        return new
    if old.version == 1:
        _add_origins(old, new)
    log_event(new, "migrate", f"from format {old.version} to {FORMAT_VERSION}")
    return new


def _add_origins(old: Manifest, new: Manifest) -> None:
    replace(new_origin(new), id=FORMAT_1).with_notices(old.notices).save(new)
    waiting = new_origin(new, "c")
    for key, file in old.files.items():
        if file.kind in (*TABLES, "samples", "sample_days"):
            own = replace(file, kind=own_kind(file.kind, FORMAT_1))
            new.files[own.kind, own.part] = own
        elif file.kind == "inbox":
            del new.files[key]
            if not file.part.endswith("-histories"):  # the cursors tell the same, and more
                own = replace(file, part=own_kind(file.part, waiting.id))
                new.files[own.kind, own.part] = own
                waiting.save(new)
    cursors = {
        key.removeprefix(_CURSOR): json.loads(text)
        for key, text in old.state.items()
        if key.startswith(_CURSOR)
    }
    new.state[SPANS_OWED] = json.dumps(cursors)
