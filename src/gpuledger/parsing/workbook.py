"""A program that prints the sheets of the workbook on its standard input as tab-separated text.

It runs apart from gpuledger, with its memory capped: a workbook of a few kilobytes can ask for any
amount, and calamine ends the process that it cannot get it for. Its argument is the cap in bytes.
"""

import csv
import io
import json
import sys
from datetime import date, datetime, time, timedelta

from python_calamine import CalamineError, SheetTypeEnum, SheetVisibleEnum, load_workbook

UNREADABLE = 3  # the exit code for a file that is no workbook


def _text(cell: object) -> object:
    """A cell as our readers of text expect it."""
    match cell:
        case float() if cell.is_integer():
            return int(cell)
        case datetime():
            return cell.isoformat()
        case date():
            return datetime.combine(cell, time()).isoformat()
        case timedelta() if cell >= timedelta():
            minutes, seconds = divmod(round(cell.total_seconds()), 60)
            return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return cell


def _main() -> None:
    if sys.platform == "linux":
        import resource

        cap_bytes, allowed_bytes = int(sys.argv[1]), resource.getrlimit(resource.RLIMIT_DATA)[0]
        if allowed_bytes == resource.RLIM_INFINITY or cap_bytes < allowed_bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (cap_bytes, cap_bytes))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    workbook, sheets = load_workbook(io.BytesIO(sys.stdin.buffer.read())), {}
    for sheet in workbook.sheets_metadata:
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible:
            # With its empty rows, so that a line's number is its row's.
            rows = workbook.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            text = io.StringIO()
            csv.writer(text, "excel-tab", lineterminator="\n").writerows(
                map(_text, row) for row in rows
            )
            if text.getvalue().strip():
                sheets[sheet.name] = text.getvalue()
    json.dump(sheets, sys.stdout)


if __name__ == "__main__":
    try:
        _main()
    except CalamineError as error:
        print(error, file=sys.stderr)
        sys.exit(1 if "limit exceeded" in str(error) else UNREADABLE)  # its own cap on cells
