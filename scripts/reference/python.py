"""The Python API: each function's signature and docstring, and the class `Page`."""

import ast
import inspect
from pathlib import Path

import gpuledger
from gpuledger.api import values
from scripts.reference._markdown import code, table

_FUNCTIONS = (
    *("report", "job", "findings", "sql", "import_files", "bill", "budgets", "energy", "forecast"),
    *("replay", "explain", "plan_train", "plan_serve", "plan_size", "plan_buy", "plan_ladder"),
)
_SHARED_TYPES = {"PathLike": "str | os.PathLike[str]", "Moment": "str | int | float | date"}
_ERROR = """\
A file, keyword or store that cannot be used. `cause` says what is wrong, and `cure` what to do.
`file` and `line` say where, or are `None`."""
_INTRODUCTION = """\
# Python reference

These are the public names of the package `gpuledger`. [Python](../python.md) explains how to use
them. A keyword means what the command's option of the same name means, so each function links to
its command. [The meter](../meter.md#options) describes `Meter`, `HuggingFaceCallback` and
`LightningCallback`."""


def page() -> str:
    assert {*_FUNCTIONS, "page"} == {name for name in gpuledger.__all__ if name.islower()}
    parts = [_INTRODUCTION]
    for name in _FUNCTIONS:
        words = name.removesuffix("_files").split("_")
        link = f"[`gpuledger {' '.join(words)}`](commands.md#gpuledger-{'-'.join(words)})"
        parts += [*_function(name), f"The command is {link}."]
    members = [
        (f"`{name}{'(path)' * callable(member)}`", inspect.getdoc(member) or "")
        for name, member in vars(gpuledger.Page).items()
        if not name.startswith("_")
    ]
    parts += [*_function("page"), "## Page", inspect.getdoc(gpuledger.Page) or ""]
    parts += [table(["Member", "Meaning"], members), "## InputError", _ERROR]
    parts += ["## Note", inspect.getdoc(gpuledger.Note) or ""]
    parts += ["## Types", "The signatures use these names.", code(_types(), "python")]
    return "\n\n".join(parts)


def _function(name: str) -> list[str]:
    function = getattr(gpuledger, name)
    (definition,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(definition, ast.FunctionDef)
    # The source, unlike `inspect.signature`, keeps the short names of the types.
    source = inspect.getsource(function).splitlines()[: definition.body[0].lineno - 1]
    signature = "\n".join(source).removeprefix("def ").removesuffix(":")
    return [f"## {name}", inspect.getdoc(function) or "", code(f"gpuledger.{signature}", "python")]


def _types() -> str:
    tree = ast.parse(Path(values.__file__).read_text(encoding="utf-8"))
    aliases = [ast.unparse(node) for node in tree.body if isinstance(node, ast.Assign)]
    shared = [f"{name} = {meaning}" for name, meaning in _SHARED_TYPES.items()]
    return "\n".join([*shared, *(alias for alias in aliases if not alias.startswith("_"))])
