"""Small phrases that warnings and documents share: sizes, lists of names, keys and filters."""

from collections.abc import Mapping, Sequence

from gpuledger.config.billing import SYMBOLS

MOST_NAMES = 8
NODE_LISTS = "`scontrol show node` output, `kubectl get nodes -o json` output or a nodes table"


def size(gpu_s: float, cost: float | None = None, currency: str = "") -> str:
    """Such as `12.5 GPU-hours ($31.25)`; the cost only where it is known and a cent or more."""
    text = f"{gpu_s / 3600:,.1f} GPU-hours" if gpu_s >= 3600 else f"{gpu_s:,.0f} GPU-seconds"
    return f"{text} ({money(cost, currency)})" if cost and cost >= 0.005 else text


def money(cost: float, currency: str) -> str:
    return f"{SYMBOLS.get(currency, f'{currency} ')}{cost:,.{0 if cost >= 1000 else 2}f}"


def listing(names: Sequence[str], most: int = MOST_NAMES) -> str:
    """Such as `n1, n2 and 30 more`."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def only_where(where: Mapping[str, Sequence[str]]) -> str:
    """Such as `only where team is nlp or cv and user is ann`; empty for no filter."""
    parts = [f"{key} is {' or '.join(values)}" for key, values in where.items()]
    return f"only where {' and '.join(parts)}" if parts else ""


def titled(title: str, where: Mapping[str, Sequence[str]]) -> str:
    return f"{title}, {only_where(where)}" if where else title


def group_name(key: Mapping[str, str | None]) -> str:
    """Such as `nlp / H100`. A value of None is for time that no job held."""
    parts = [value for value in key.values() if value is not None]
    return " / ".join([*parts, "(no job)"] if len(parts) < len(key) else parts)


def keys_name(by: Sequence[str]) -> str:
    """The heading of a column of groups, such as `team / GPU model`."""
    return " / ".join(key.replace("gpu_model", "GPU model") for key in by)
