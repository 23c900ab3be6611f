"""The difference between a policy and a cluster, and how far applying it got."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from rich.console import Console

from gpuledger.policy.changes import CONF_TITLE, Applied, Change
from gpuledger.render.screen import Screen

_STYLES = {"create": "green", "change": "yellow", "delete": "red"}
_OUTCOMES = {"pending": "not done", "done": "done", "failed": "FAILED"}


def draw(applied: Applied, console: Console) -> None:
    screen, count = Screen(console), len(applied.changes)
    where = f"{applied.scheduler.title()} at {applied.cluster}"
    objects = "1 object differs" if count == 1 else f"{count} objects differ"
    screen.say(f"{where}: {objects if count else 'no difference'}.", "bold")
    for change in applied.changes:
        outcome = f" ({_OUTCOMES[change.status]})" if applied.undo_file else ""
        action = screen.text(change.action, _STYLES[change.action])
        screen.line(action, screen.text(f" {change.after.label}{outcome}"))
        for line in _field_lines(change):
            screen.line(screen.text(f"    {line}"))
    lists = {
        CONF_TITLE: applied.by_hand,
        "Not applied, or only in part:": list(map(str, applied.omissions)),
    }
    for title, lines in lists.items():
        if lines:
            screen.line()
            screen.say(title, "bold")
        for line in lines:
            screen.say(line, lead=screen.text("  "))
    if not count:
        return
    screen.line()
    if applied.undo_file is None:
        screen.say("Nothing was changed. Add --yes to make these changes.")
        return
    done = sum(change.status == "done" for change in applied.changes)
    screen.say(f"{done} of {count} changed. To undo:")
    file = shlex.quote(str(applied.undo_file))
    screen.line(screen.text(f"  gpuledger policy apply --undo {file} --yes"))


def as_json(applied: Applied) -> dict[str, Any]:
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


def as_rows(applied: Applied) -> list[dict[str, Any]]:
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
