"""Finding the files that a user named, and the reader for each."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from gpuledger.errors import InputError, Notice
from gpuledger.parsing.files import InputFile, rereadable
from gpuledger.records.batch import Record
from gpuledger.sources import refusals
from gpuledger.sources.formats import READERS, Format, format_among
from gpuledger.sources.stray_dates import without_stray_dates

_STORE_LISTING = "gpuledger.sqlite"


def list_files(paths: Iterable[Path]) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it was named itself rather than found in a folder.

    `-` is standard input.
    """
    for path in map(rereadable, paths):
        mode = _mode(path)
        if stat.S_ISDIR(mode):
            yield from ((file, False) for file in _files_under(path))
        elif stat.S_ISREG(mode):
            yield path, True
        elif mode:
            raise InputError("this is a device, not a file", "Check the path.", file=path)
        else:
            raise InputError("there is no such file or folder", "Check the path.", file=path)


def _files_under(top: Path) -> list[Path]:
    """All but hidden files and stores. A subfolder that cannot be listed is refused."""
    found, stores = list[Path](), []
    for folder, subfolders, names in os.walk(top, onerror=_refuse):
        if _STORE_LISTING in names:
            stores.append(folder)
            subfolders.clear()
            continue
        subfolders[:] = [n for n in subfolders if not n.startswith(".") and n != "lost+found"]
        paths = (Path(folder, name) for name in names if not name.startswith("."))
        found += [path for path in paths if stat.S_ISREG(_mode(path))]
    if not found and stores:
        cure = f"To read it, give no files, and --store {Path(stores[0])}."
        raise InputError("the folder holds only a store", cure, file=top)
    if not found:
        raise InputError("the folder holds no files", "Check the path.", file=top)
    return sorted(found)


def _mode(path: Path) -> int:
    """0 if nothing has that name. Path.exists may say so of what is only out of reach."""
    try:
        return path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return 0
    except OSError as error:
        _refuse(error)


def _refuse(error: OSError) -> NoReturn:
    cause, cure = f"it cannot be read: {error.strerror}", "Check its path and permissions."
    raise InputError(cause, cure, file=error.filename) from error


def recognise(file: InputFile) -> Format | None:
    """The format of the file, by its content; None if no reader takes it."""
    with file.reading():
        if refusals.binary(file):
            return None
        if len(file.sheets) > 1:
            return _WORKBOOK if _WORKBOOK.recognises(file) else None
        return format_among(READERS, file)


def unrecognised(file: InputFile) -> InputError:
    """The error that says what such a file is, and what to give in its place."""
    with file.reading():
        return refusals.unrecognised(file)


def read(file: InputFile, format: Format) -> Iterator[Record]:
    """Its records, without rows whose dates cannot be right."""
    with file.reading():
        yield from without_stray_dates(format.read(file), file)
    if file.used_timezone:
        yield Notice(
            "timezone",
            f"Times without a zone were read as {file.options.timezone.key}; "
            "--timezone sets another.",
        )


def _sheets(file: InputFile) -> Iterator[InputFile]:
    for name, content in file.sheets.items():
        label = f"{file.path.name} [{name.replace('/', ' ')}]"
        yield InputFile(
            file.path.with_name(label), file.options, content=content, position=file.position
        )


def _read_sheets(file: InputFile) -> Iterator[Record]:
    """Each sheet is read as a file in a folder would be."""
    for sheet in _sheets(file):
        if format := recognise(sheet):
            yield from format.read(sheet)
            file.used_timezone |= sheet.used_timezone
        else:
            cause = unrecognised(sheet).cause
            yield Notice("passed_over", f"{sheet.path.name} was passed over: {cause}.")


_WORKBOOK = Format("workbook", lambda file: any(map(recognise, _sheets(file))), _read_sheets)
