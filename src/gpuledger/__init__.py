"""Where every GPU-hour and dollar of a cluster went.

The names below are the whole public API; every submodule is private.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuledger.api.billing import bill, budgets, energy
    from gpuledger.api.explain import explain
    from gpuledger.api.ledger import findings, import_files, job, report, sql
    from gpuledger.api.pages import Page, page
    from gpuledger.api.planners import plan_ladder, plan_serve, plan_size, plan_train
    from gpuledger.api.purchasing import forecast, plan_buy
    from gpuledger.api.replay import replay
    from gpuledger.errors import InputError, Note
    from gpuledger.meter import Meter
    from gpuledger.meter.hugging_face import HuggingFaceCallback as HuggingFaceCallback
    from gpuledger.meter.lightning import LightningCallback as LightningCallback

    __version__: str

# Without the callbacks, or `import *` and `help` would need both of their libraries.
__all__ = [
    "InputError",
    "Meter",
    "Note",
    "Page",
    "bill",
    "budgets",
    "energy",
    "explain",
    "findings",
    "forecast",
    "import_files",
    "job",
    "page",
    "plan_buy",
    "plan_ladder",
    "plan_serve",
    "plan_size",
    "plan_train",
    "replay",
    "report",
    "sql",
]

# Loaded on first use, so that importing the package loads neither DuckDB nor Arrow.
_MODULES = {
    **dict.fromkeys(["report", "job", "findings", "sql", "import_files"], "api.ledger"),
    **dict.fromkeys(["bill", "budgets", "energy"], "api.billing"),
    **dict.fromkeys(["forecast", "plan_buy"], "api.purchasing"),
    **dict.fromkeys(["plan_train", "plan_serve", "plan_size", "plan_ladder"], "api.planners"),
    **dict.fromkeys(["page", "Page"], "api.pages"),
    "replay": "api.replay",
    "explain": "api.explain",
    **dict.fromkeys(["InputError", "Note"], "errors"),
    "Meter": "meter",
    "HuggingFaceCallback": "meter.hugging_face",
    "LightningCallback": "meter.lightning",
}
_ALSO_SUBPACKAGES = ("explain", "findings", "replay")


class _Package(ModuleType):
    """Python binds each imported subpackage to its name here, which would hide three functions."""

    def __setattr__(self, name: str, value: object) -> None:
        if not (name in _ALSO_SUBPACKAGES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version("gpuledger")
        if name not in _MODULES:
            raise AttributeError(f"module 'gpuledger' has no attribute {name!r}")
        found = getattr(import_module(f"gpuledger.{_MODULES[name]}"), name)
        if name in _ALSO_SUBPACKAGES:
            # So that a dotted path such as gpuledger.findings.reports still leads to its module.
            found.__dict__ = vars(import_module(f"gpuledger.{name}"))
        return found


def __dir__() -> list[str]:
    return __all__
