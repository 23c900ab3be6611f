"""Finding and loading the configuration file, and laying the options of one call over it."""

import os
import shlex
from numbers import Real
from pathlib import Path
from zoneinfo import ZoneInfo

import platformdirs

from gpuledger.config.dashboard import Dashboard
from gpuledger.config.root import Config, Location
from gpuledger.errors import InputError
from gpuledger.parsing.quantities import hourly_price

PathLike = str | os.PathLike[str]
FILE_NAME = "gpuledger.yaml"
SYSTEM_FOLDER = "/etc/gpuledger"
MAX_RATE = 1e12


def find_config() -> Path | None:
    """$GPULEDGER_CONFIG, else the file in the working, the user's or the system's folder."""
    if named := os.environ.get("GPULEDGER_CONFIG"):
        return Path(named)
    system = Path(os.environ.get("GPULEDGER_SYSTEM_DIR") or SYSTEM_FOLDER)
    folders = Path(), platformdirs.user_config_path("gpuledger", appauthor=False), system
    # A broken link is found, and so reported: the next folder's rates would be other rates.
    return next(filter(os.path.lexists, (folder / FILE_NAME for folder in folders)), None)


def load_config(path: Path | None) -> Config:
    """Read `path`, else the first file that is found. With none, every key has its default."""
    if (path := path or find_config()) is None:
        return Config()
    from gpuledger.config.yaml_file import YamlTree, read_model  # slow to import

    tree = YamlTree(path)
    config, path = read_model(tree, Config), path.absolute()
    # Path.expanduser raises for an unknown user; this leaves the name as it is.
    store = config.store and path.parent / os.path.expanduser(config.store)  # noqa: PTH111
    return config.model_copy(update={"store": store, "location": Location(path, tree.lines)})


def load_dashboard(path: Path) -> Dashboard:
    """That section of the file, whatever is wrong in the values of the others."""
    from gpuledger.config.yaml_file import YamlTree, read_model

    return read_model(YamlTree(path), Config, only="dashboard").dashboard


def settle(
    config: PathLike | None = None,
    store: PathLike | None = None,
    timezone: str | None = None,
    rate: float | str | None = None,
) -> Config:
    """The configuration, in which the options that are given replace the file's keys."""
    found = load_config(None if config is None else Path(config))
    if store := store or os.environ.get("GPULEDGER_STORE"):
        found = found.model_copy(update={"store": Path(store)})
    return overlaid(found, timezone, rate)


def as_options(config: PathLike | None, store: PathLike | None) -> str:
    """The options by which a command reaches the same store, each after a space."""
    given = {"--config": config, "--store": store}
    return "".join(f" {key} {shlex.quote(os.fspath(path))}" for key, path in given.items() if path)


def overlaid(found: Config, timezone: str | None, rate: float | str | None) -> Config:
    """With --timezone and --rate, where they are given."""
    if isinstance(rate, str):
        rate = hourly_price(rate, "--rate", found.currency)
    if rate is not None and not (isinstance(rate, Real) and 0 <= rate <= MAX_RATE):
        raise InputError(
            f"the rate {rate!r} is not a price", "Give money per GPU-hour, such as 2.50."
        )
    given = {"timezone": timezone, "rate": rate}
    return found.model_copy(
        update={key: value for key, value in given.items() if value is not None}
    )


def zone_of(config: Config) -> ZoneInfo:
    """The configured time zone, or else this machine's."""
    try:
        if config.timezone is None:
            import tzlocal  # a command that the service answers needs no zone

            return tzlocal.reload_localzone()
        return ZoneInfo(str(config.timezone))
    except (KeyError, ValueError, OSError) as error:
        which = "this machine's time zone" if config.timezone is None else repr(config.timezone)
        raise InputError(
            f"{which} is not a known time zone", "Give --timezone a name such as Europe/Berlin."
        ) from error


def store_of(config: Config) -> Path:
    """The store's folder, which need not exist."""
    data_home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    return config.store or data_home / "gpuledger"
