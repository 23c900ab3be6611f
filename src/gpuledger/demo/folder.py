"""The demo's folder, which must not take the place of anyone's real files."""

from collections.abc import Iterable
from pathlib import Path

from gpuledger.errors import InputError

_IN_EVERY_DEMO = ("README.txt", "gpuledger.yaml", "store")


def claim(folder: Path, names: Iterable[str], readme: str) -> None:
    """Make the folder and its README. Only the same demo's files may be overwritten."""
    path = folder / "README.txt"
    opening = readme.partition(" generated")[0].encode()
    is_ours = path.is_file() and path.read_bytes().startswith(opening + b" generated")
    if not is_ours and (taken := [n for n in (*names, *_IN_EVERY_DEMO) if (folder / n).exists()]):
        cause = f"the demo would overwrite {', '.join(taken)}"
        raise InputError(cause, "Choose another folder with --dir.", file=folder)
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(readme, encoding="utf-8", newline="\n")
