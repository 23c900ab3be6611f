"""Names that may be globs: `*`, `?` and `[a-z]`. Case matters."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase


class Glob(str):
    """A value of --where as a user typed it. A plain `str` there is one name, whatever it holds."""

    __slots__ = ()


def is_glob(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def fits(pattern: str, name: str | None) -> bool:
    """Whether the name is the pattern itself, or matches it. An unknown name fits nothing."""
    return name is not None and (name == pattern or fnmatchcase(name, pattern))


def fitting(pattern: str, names: Collection[str]) -> list[str]:
    """A name that is spelled just like the pattern is the only one that it means."""
    if pattern in names or not is_glob(pattern):
        return [pattern]
    return sorted(name for name in names if fnmatchcase(name, pattern))


def closeness(pattern: str | None) -> tuple[bool, int]:
    """Of two that fit a name, the greater wins: the name itself, then the glob with more text."""
    if pattern and is_glob(pattern):
        return False, len(pattern) - pattern.count("*")
    return bool(pattern), -1


def closest(patterns: Iterable[str], name: str | None) -> str | None:
    """The pattern that fits `name` most closely; of equals, the first."""
    found = [pattern for pattern in patterns if fits(pattern, name)]
    return name if name in found else max(found, key=closeness, default=None)
