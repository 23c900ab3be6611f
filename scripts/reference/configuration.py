"""Every key of gpuledger.yaml, from the classes in `gpuledger.config` and their docstrings."""

import textwrap
from collections.abc import Iterator

from gpuledger.config import Config
from scripts.reference._configuration_examples import EXAMPLES
from scripts.reference._configuration_keys import Key, keys_of
from scripts.reference._environment import OF_LIBRARIES, READ
from scripts.reference._markdown import code

_OPENING = """\
# Configuration keys

This page lists every key of `gpuledger.yaml`, and then the
[environment variables](#environment-variables). [Configuration](../configuration.md) says where
the file goes, and has one to start from.

A key is optional unless it is marked as required. A key with no value counts as left out, except
that it switches an alert on, and is an error in a `match`. Values are written in these ways:

- **Seconds, minutes, days or years:** a plain number in that unit, or a length of time with a unit
  of its own, such as `90s`, `30min`, `2h`, `7d` or `54mo`.
- **A share:** a number from 0 to 1, or a percentage such as `95%`.
- **An amount:** a number, which may end in `k` or `M`, as in `250k`. It takes no currency sign and
  no comma. Money is in the configured [`currency`](#currency).
- **A date or time:** `2026-03-01`, `2026-03-01T14:30` or `2026-03-01T14:30Z`. A date means its
  first moment, and a time without a zone is in the configured [`timezone`](#timezone).
- **`from` and `until`:** a date or time at which an entry begins to apply, and the first at which
  it stops. Without them it has no beginning or no end.
- **An absolute path:** one that starts with `/` or `~`.
- **A secret:** `{env: NAME}` for an environment variable, or `{file: /path}` for a file with an
  absolute path. The secret itself is never written in the configuration.

No length of time or amount may be negative. Upper limits of a billion or more are not shown."""


def page() -> str:
    parts = [_OPENING]
    first_seen: dict[type, str] = {}
    for key in keys_of(Config):
        example, topics = EXAMPLES[key.name]
        links = " and ".join(f"[{title}](../{file})" for title, file in topics.items())
        parts += [f"## {key.name}", _wrapped(f"{_described(key)} See {links}.")]
        parts += [code(textwrap.dedent(example), "yaml"), *_inside(key, key.name, first_seen)]
    parts += ["## Environment variables", "gpuledger reads these variables.", _variables(READ)]
    parts += ["The libraries that it uses read these, among others.", _variables(OF_LIBRARIES)]
    return "\n\n".join(parts)


def _inside(parent: Key, path: str, first_seen: dict[type, str]) -> Iterator[str]:
    """The plain keys under a key as a list, and then a heading for each that has keys itself."""
    if parent.section is None:
        return
    keys = keys_of(parent.section)
    if (first := first_seen.setdefault(parent.section, path)) != path and len(keys) > 2:
        yield f"It takes the same keys as [`{first}`](#{first.replace('.', '')})."
        return
    if plain := [key for key in keys if key.section is None]:
        yield "\n".join(map(_item, _plain(plain)))
    for key in keys:
        if key.section:
            yield f"### {path}.{key.name}"
            yield _wrapped(_described(key))
            yield from _inside(key, f"{path}.{key.name}", first_seen)


def _plain(keys: list[Key]) -> Iterator[str]:
    """Many entries have `from` and `until`, so only the opening describes that pair."""
    dates = {"from", "until"}
    dated = dates <= {key.name for key in keys}
    for key in keys:
        if not (dated and key.name in dates):
            yield f"**`{key.name}`** ({key.form}). {key.meaning}"
    if dated:
        yield "**`from`**, **`until`** (a date or time). When the entry applies."


def _described(key: Key) -> str:
    return f"*{key.form[0].upper()}{key.form[1:]}.* {key.meaning}" if key.form else key.meaning


def _variables(meanings: dict[str, str]) -> str:
    return "\n".join(
        _item(f"{', '.join(f'**`{name}`**' for name in names.split())}: {meaning}")
        for names, meaning in meanings.items()
    )


def _item(text: str) -> str:
    return _wrapped(f"- {text}", indent="  ")


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
