"""The demo's folder, which must not take the place of anyone's real files."""

import hashlib
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.ingest.origins import store_log

_IN_EVERY_DEMO = ("README.txt", "gpuledger.yaml", "store")


def claim(folder: Path, names: Iterable[str], readme: str) -> None:
    """Make the folder and its README. Only the same demo's files may be overwritten."""
    path = folder / "README.txt"
    opening = "".join(readme.partition(" generated")[:2])  # which names the demo
    is_ours = path.is_file() and path.read_bytes().startswith(opening.encode())
    if not is_ours and (taken := [n for n in (*names, *_IN_EVERY_DEMO) if (folder / n).exists()]):
        cause = f"the demo would overwrite {', '.join(taken)}"
        raise InputError(cause, "Choose another folder with --dir.", file=folder)
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(readme, encoding="utf-8", newline="\n")


def saved_config(folder: Path) -> bytes | None:
    """The content of the folder's gpuledger.yaml; None if it has none."""
    path = folder / "gpuledger.yaml"
    return path.read_bytes() if path.is_file() else None


def set_aside(folder: Path, config: Config, config_before: bytes | None) -> Path | None:
    """Move what was changed since an earlier demo into a new subfolder; None if nothing was.

    Every guide begins with the demo, and needs it without the last guide's bills and imports.
    """
    store = folder / "store"
    is_edited = config_before not in (None, saved_config(folder))
    if not is_edited and (not store.exists() or _is_untouched(folder, config)):
        return None
    kept = next(path for n in count(1) if not (path := folder / f"earlier-{n}").exists())
    kept.mkdir()
    if config_before is not None:
        (kept / "gpuledger.yaml").write_bytes(config_before)
    if store.exists():
        store.rename(kept / "store")
    return kept


def _is_untouched(folder: Path, config: Config) -> bool:
    """Whether the store has one import, of the folder's files as they are now, and nothing else."""
    try:
        log = store_log(config)
    except InputError:
        return False
    if len(log.imports) != 1 or log.collected or log.events:
        return False
    return all(
        (path := folder / file["path"]).is_file()
        and file["sha256"] in (None, hashlib.sha256(path.read_bytes()).hexdigest())
        for file in log.imports[0].files
    )
