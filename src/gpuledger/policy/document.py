"""The difference between a policy and a cluster, and how far applying it got."""

import json
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from gpuledger.policy.changes import CONF_TITLE, Applied, Change
from gpuledger.render.document import Blocks, Document, Headline, Section, Span, Style, Text

_STYLES: dict[str, Style] = {"create": "good", "change": "warning", "delete": "bad"}
_OUTCOMES = {"pending": "not done", "done": "done", "failed": "FAILED"}


def document(applied: Applied) -> Document:
    return Document(
        title="Policy",
        blocks=lambda page: _blocks(applied),
        json=lambda: _as_json(applied),
        rows=lambda: _as_rows(applied),
        warnings=applied.warnings,
    )


def _blocks(applied: Applied) -> Blocks:
    count = len(applied.changes)
    where = f"{applied.scheduler.title()} at {applied.cluster}"
    objects = "1 object differs" if count == 1 else f"{count} objects differ"
    yield Headline(f"{where}: {objects if count else 'no difference'}.")
    for change in applied.changes:
        outcome = f" ({_OUTCOMES[change.status]})" if applied.undo_file else ""
        action = Span(change.action, _STYLES[change.action])
        yield Text([action, f" {change.after.label}{outcome}"], wrap=False)
        yield from (Text(line, indent=4, wrap=False) for line in _field_lines(change))
    lists: dict[str, Sequence[object]] = {
        CONF_TITLE: applied.by_hand,
        "Not applied, or only in part:": applied.omissions,
    }
    for title, lines in lists.items():
        if lines:
            yield Section(title, [Text(str(line), indent=2) for line in lines])
    if applied.undo_file:
        done = sum(change.status == "done" for change in applied.changes)
        undo = f"gpuledger policy apply --undo {shlex.quote(str(applied.undo_file))} --yes"
        yield Section(
            "", [f"{done} of {count} changed. To undo:", Text(undo, indent=2, wrap=False)]
        )
    elif count:
        yield Section("", ["Nothing was changed. Add --yes to make these changes."])


def _as_json(applied: Applied) -> dict[str, Any]:
    changes = [
        _identity(change) | {"before": change.before.fields, "after": change.after.fields}
        for change in applied.changes
    ]
    return {
        "scheduler": applied.scheduler,
        "cluster": applied.cluster,
        "changes": changes,
        "not_expressed": [vars(omission) for omission in applied.omissions],
        "slurm_conf": applied.by_hand,
        "warnings": applied.warnings,
        "undo_file": applied.undo_file and str(applied.undo_file),
        "error": applied.error,
    }


def _as_rows(applied: Applied) -> list[dict[str, Any]]:
    return [
        _identity(change) | {"difference": "; ".join(_field_lines(change))}
        for change in applied.changes
    ]


def _identity(change: Change) -> dict[str, Any]:
    item = change.after
    names = {"kind": item.kind, "namespace": item.namespace, "name": item.name}
    return {"action": change.action, **names, "status": change.status}


def _field_lines(change: Change) -> Iterator[str]:
    if change.after.fields is None:
        return
    before, after = (dict(_leaves(side.fields or {}, "")) for side in (change.before, change.after))
    for key in after | before:
        old, new = before.get(key, "unset"), after.get(key, "unset")
        if old != new:
            yield f"{key}: {new}" if change.action == "create" else f"{key}: {old} -> {new}"


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Each plain value by its path, so that a moved quota is one line."""
    if isinstance(value, dict) and (value or not path):
        for key, part in value.items():
            if key != "name" or not path.endswith("]"):
                yield from _leaves(part, f"{path}.{key}".removeprefix(".").removeprefix("spec."))
    elif isinstance(value, list) and value and all(isinstance(part, dict) for part in value):
        for index, part in enumerate(value):
            yield from _leaves(part, f"{path}[{part.get('name', index)}]")
    elif value is not None:
        yield path, value if isinstance(value, str) else json.dumps(value)
