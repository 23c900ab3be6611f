"""A reader is imported only for a file that may be its own."""

import subprocess
import sys
from pathlib import Path

from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.sources.formats import READERS, format_among
from tests.commands import write


def test_the_words_of_a_reader_hide_no_file_from_it():
    always_asked = [reader._replace(words=None) for reader in READERS]
    found = set()
    for path in filter(Path.is_file, (Path(__file__).parents[1] / "data").rglob("*")):
        file = InputFile(path, ReadOptions())
        if path.suffix != ".sqlite":
            found.add(format := format_among(READERS, file))
            assert format is format_among(always_asked, file), path
    assert len(found) > 10


def test_a_table_of_jobs_loads_no_other_reader():
    program = (
        "import sys; from pathlib import Path; from gpuledger.sources import files;"
        "from gpuledger.parsing.files import InputFile, ReadOptions;"
        "file = InputFile(Path(sys.argv[1]), ReadOptions());"
        "list(files.read(file, files.recognise(file))); print(*sys.modules)"
    )
    path = write("jobs.csv", "job_id,gpus,start,end", "1,8,1772409600,1772413200")
    loaded = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert "sources.tables.jobs" in loaded
    unneeded = ("telemetry", "logs", "kubernetes", "slurm.sacct", "tables.wide")
    assert [name for name in unneeded if f"sources.{name}" in loaded] == []
    assert not {"httpx", "chardet", "python_calamine", "google.protobuf"} & set(loaded.split())
