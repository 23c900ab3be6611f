"""--where, on postings."""

from gpuledger.ledger.book import Book
from gpuledger.ledger.keys import spellings


def wanted_sql(book: Book, where: dict[str, list[str]]) -> str:
    tests = []
    for key, given in where.items():
        # A closed bill keeps names that today's rules no longer give.
        is_glob = any(book.names.is_glob(key, value) for value in given)
        values = book.names.wanted(key, given, _billed(book, key) if is_glob else ())
        book.db.run(f"SET VARIABLE billed_{key} = ?::VARCHAR[]", [_spellings(book, key, values)])
        among = f"IN (SELECT unnest(getvariable('billed_{key}')))"
        array = f" OR regexp_extract(job, '^([0-9]+)[_+]', 1) {among}" if key == "job" else ""
        tests.append(f'coalesce("{key}" {among}{array}, false)')
    return " AND ".join(tests) or "true"


def _billed(book: Book, key: str) -> list[str]:
    rows = book.db.arrow(f'SELECT DISTINCT "{key}" FROM postings WHERE "{key}" NOTNULL')
    return list(rows[key].to_pylist())


def _spellings(book: Book, key: str, values: list[str]) -> list[str]:
    if key == "gpu_model":
        models = _billed(book, key)
        return [name for value in values for name in book.names.models(value, models)]
    return [value for value in spellings(key, values) if value]
