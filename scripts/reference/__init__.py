"""The manual's reference pages, made from the code. Each public module has a `page()`."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

NAMES = [module.name for module in iter_modules(__path__) if not module.name.startswith("_")]


def path_of(name: str) -> Path:
    return Path(__file__).parents[2] / "docs" / "reference" / f"{name.replace('_', '-')}.md"


def text_of(name: str) -> str:
    page = import_module(f"{__name__}.{name}").page().strip()
    return f"<!-- Made by `python -m scripts.reference {name}`. Do not edit. -->\n\n{page}\n"
