"""A filter in words."""

from collections.abc import Mapping, Sequence


def only_where(where: Mapping[str, Sequence[str]]) -> str:
    """Such as `only where team is nlp or cv and user is ann`; empty for no filter."""
    parts = [f"{key} is {' or '.join(values)}" for key, values in where.items()]
    return f"only where {' and '.join(parts)}" if parts else ""


def titled(title: str, where: Mapping[str, Sequence[str]]) -> str:
    return f"{title}, {only_where(where)}" if where else title
