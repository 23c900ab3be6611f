"""The configuration file, with the options of one call laid over it."""

import os
from numbers import Real
from pathlib import Path
from zoneinfo import ZoneInfo

import tzlocal

from gpuledger.config import Config, load_config
from gpuledger.errors import InputError

PathLike = str | os.PathLike[str]
MAX_RATE = 1e12


def settle(
    config: PathLike | None = None,
    store: PathLike | None = None,
    timezone: str | None = None,
    rate: float | None = None,
) -> Config:
    if rate is not None and not (isinstance(rate, Real) and 0 <= rate <= MAX_RATE):
        raise InputError(
            f"the rate {rate!r} is not a price", "Give money per GPU-hour, such as 2.50."
        )
    store = store or os.environ.get("GPULEDGER_STORE")
    given = {"store": Path(store) if store else None, "timezone": timezone, "rate": rate}
    return load_config(None if config is None else Path(config)).model_copy(
        update={key: value for key, value in given.items() if value is not None}
    )


def zone_of(config: Config) -> ZoneInfo:
    try:
        return (
            tzlocal.reload_localzone()
            if config.timezone is None
            else ZoneInfo(str(config.timezone))
        )
    except (KeyError, ValueError, OSError) as error:
        which = "this machine's time zone" if config.timezone is None else repr(config.timezone)
        raise InputError(
            f"{which} is not a known time zone", "Give --timezone a name such as Europe/Berlin."
        ) from error


def store_of(config: Config) -> Path:
    data_home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    return config.store or data_home / "gpuledger"
