"""A cloud's costs in the FinOps Open Cost and Usage Specification (FOCUS), 1.0 or later."""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.catalog.instances import gpu_machine_in
from gpuledger.parsing.arrays import is_null
from gpuledger.parsing.cells import numbers, text, times, to_arrow_ms
from gpuledger.parsing.files import BadRows, InputFile
from gpuledger.parsing.node_labels import billed_resource
from gpuledger.parsing.table import Rows, Shape, Table, containers
from gpuledger.records.batch import Batch, Record, conformed
from gpuledger.records.schemas import LONGEST_CHARGE_MS
from gpuledger.sources.formats import Format

MAX_COST = 1e12
_SHAPE = Shape(
    "cloud costs",
    ("chargeperiodstart", "chargeperiodend", "effectivecost", "billingcurrency", "resourceid"),
    (
        *("billedcost", "chargecategory", "chargeclass", "chargedescription", "resourcename"),
        *("billingaccountid", "subaccountid", "billingperiodstart", "servicecategory", "skuid"),
        *("pricingcategory", "commitmentdiscountstatus", "xoperation", "xskudetails"),
    ),
    {},
)
_NAMES = {
    name.lower(): name
    for name in [
        "ChargePeriodStart",
        "ChargePeriodEnd",
        "EffectiveCost",
        "BillingCurrency",
        "ResourceId",
    ]
}
_TERMS = {"standard": "on_demand", "dynamic": "spot", "committed": "reserved"}
_MACHINE = re.compile(r"(?i)^i-|[/:.](instances?|virtualmachines|virtualmachinescalesets)[/.]")
_KEYS = ["account", "billing_period", "kind", "resource", "start_ms", "end_ms", "terms"]
_SUMS = {
    "effective": "sum",
    "billed": "sum",
    "machine": "max",
    "largest": "max",
    "lacks_sku": "all",
}
_AZURE_VM = re.compile(r'"VMName"\s*:\s*"([^"]*)"')
_MOST_CHUNKS_HELD = 16


def _open(file: InputFile) -> Table | None:
    # FOCUS has all times in UTC, whether or not a file says so.
    file = replace(file, options=replace(file.options, timezone=ZoneInfo("UTC"), columns={}))
    for container in containers(file):
        found = _SHAPE.resolve(container.headers, {})
        if "chargeperiodstart" in found and found.keys() & {"effectivecost", "billedcost"}:
            return Table(file, container, _SHAPE, BadRows(file))
    return None


def lacks_resources(file: InputFile) -> bool:
    """Whether it is FOCUS that cannot price a node, as gpuledger's own bills are."""
    table = _open(file)
    return table is not None and "resourceid" not in table.resolve(table.container.headers)


def _recognises(file: InputFile) -> bool:
    return _open(file) is not None and not lacks_resources(file)


def _read(file: InputFile) -> Iterator[Record]:
    table = _open(file)
    assert table is not None
    if missing := _SHAPE.missing(table.resolve(table.container.headers)):
        cause = f"this FOCUS export has no column {' or '.join(map(_NAMES.__getitem__, missing))}"
        raise file.error(cause, "Export it with all its columns.", table.container.header_line)
    table.require_columns()
    chunks: list[pa.Table] = []
    for rows in table.rows():
        chunks.append(_summed([_parse(rows)]))
        chunks = [_summed(chunks)] if len(chunks) > _MOST_CHUNKS_HELD else chunks
    yield from table.finish()
    if chunks:
        costs = _summed([_summed(chunks)], at_last=True).drop_columns("largest")
        costs = costs.sort_by([(key, "ascending") for key in _KEYS])
        about = {
            "file_id": _digest(costs),
            "currency": file.options.currency,
            "read_ns": file.position,
            "folder": zlib.crc32(bytes(file.path.absolute().parent)),
        }
        for name, value in about.items():
            costs = costs.append_column(name, pa.repeat(value, len(costs)))
        yield Batch("costs", conformed("costs", costs))


def _parse(rows: Rows) -> pa.Table:
    start_ms, end_ms = (times(rows, name).ms for name in _SHAPE.required[:2])
    rows.reject(np.isnan(start_ms), "chargeperiodstart", "is blank")
    rows.reject(np.isnan(end_ms), "chargeperiodend", "is blank")
    rows.reject(end_ms < start_ms, "chargeperiodend", "is before the start")
    effective, billed = _money(rows, "effectivecost"), _money(rows, "billedcost")
    rows.reject(np.isnan(effective), "effectivecost", "is blank")
    _check_currency(rows)

    is_usage = _each(rows, "chargecategory", lambda word: word.lower() == "usage", True)
    unused = _each(rows, "commitmentdiscountstatus", lambda word: word.lower() == "unused", False)
    computes = _each(rows, "servicecategory", lambda word: word.lower() == "compute", True)
    computes |= _each(rows, "resourceid", lambda name: bool(_MACHINE.search(name)), False)
    of_machine = is_usage & computes & ~unused & ~is_null(text(rows, "resourceid"))
    too_long = end_ms - start_ms > LONGEST_CHARGE_MS
    rows.reject(of_machine & too_long, "chargeperiodend", "is over a month after the start")

    def of_machines(values: pa.Array) -> pa.Array:
        return pc.if_else(of_machine, values, None)

    corrects = _each(rows, "chargeclass", lambda word: word.lower() == "correction", False)
    period_ms = np.nan_to_num(times(rows, "billingperiodstart").ms)
    lacks_sku = is_null(text(rows, "skuid"))
    if "xskudetails" not in rows.table.resolve(rows.table.container.headers):
        lacks_sku = lacks_sku | _each(rows, "resourceid", _is_scale_set, False)
    columns = {
        "account": _joined(rows, "billingaccountid", "subaccountid"),
        "billing_period": to_arrow_ms(np.where(corrects, -1 - period_ms, period_ms)),
        "kind": pa.array(["other", "unused", "machine"]).take(np.where(of_machine, 2, unused)),
        "resource": of_machines(_resources(rows)),
        "start_ms": to_arrow_ms(start_ms),
        "end_ms": to_arrow_ms(np.maximum(end_ms, start_ms + 1)),
        "terms": of_machines(
            _mapped(text(rows, "pricingcategory"), lambda w: _TERMS.get(w.lower()))
        ),
        "effective": pa.array(effective),
        "billed": pa.array(billed),
        "machine": of_machines(_mapped(text(rows, "chargedescription"), gpu_machine_in)),
        "largest": pa.array(np.abs(effective)),
        "lacks_sku": pa.array(lacks_sku),
        "sku": (sku := _charged_for(rows, of_machine)),
        "machine_sku": of_machines(sku),
    }
    return rows.keep_good(columns)


def _is_scale_set(resource: str) -> bool:
    return "/virtualmachinescalesets/" in resource.lower()


def _money(rows: Rows, column: str) -> np.ndarray:
    values, unreadable = numbers(rows, column)
    rows.reject(unreadable, column, "is not a number")
    rows.reject(np.abs(values) > MAX_COST, column, "is beyond 1e12")
    return values.astype(float)


def _check_currency(rows: Rows) -> None:
    wanted = rows.table.file.options.currency
    rows.reject(is_null(text(rows, "billingcurrency")), "billingcurrency", "is blank")
    other = _each(rows, "billingcurrency", lambda code: code.upper() != wanted, False) & rows.good
    if other.any():
        cure = "Set `currency` in the configuration to the export's. Nothing is converted."
        raise rows.error(int(other.argmax()), "billingcurrency", f"is not {wanted}", cure)


def _mapped(cells: pa.Array, convert: Callable[[str], str | None]) -> pa.Array:
    """Of a dictionary-encoded column, so that each distinct value is converted once."""
    return pa.array(map(convert, cells.dictionary.to_pylist()), pa.string()).take(cells.indices)


def _each(rows: Rows, column: str, test: Callable[[str], bool], if_blank: bool) -> np.ndarray:
    cells = text(rows, column)
    found = pa.array(map(test, cells.dictionary.to_pylist()), pa.bool_()).take(cells.indices)
    return np.array(found.fill_null(if_blank))


def _joined(rows: Rows, *columns: str) -> pa.Array:
    cells = (text(rows, column).dictionary_decode().fill_null("") for column in columns)
    return pc.binary_join_element_wise(*cells, "\n")


def _resources(rows: Rows) -> pa.Array:
    pairs = _joined(rows, "resourceid", "resourcename").dictionary_encode()
    return _mapped(pairs, lambda pair: billed_resource(*pair.split("\n", 1)))


def _charged_for(rows: Rows, of_machine: np.ndarray) -> pa.Array:
    """A digest of what tells a line from others of its machine and time, and survives restating.

    One SKU has a line for each of AWS's operations, and for each member of an Azure scale set.
    """
    member = _mapped(text(rows, "xskudetails"), lambda details: "".join(_AZURE_VM.findall(details)))
    resource = pc.if_else(of_machine, "", _joined(rows, "resourceid"))
    sku = _joined(rows, "chargecategory", "skuid", "xoperation")
    lines = pc.binary_join_element_wise(sku, member.fill_null(""), resource, "\n")
    return _mapped(lines.dictionary_encode(), lambda line: f"{zlib.crc32(line.encode()):x}")


def _summed(chunks: list[pa.Table], *, at_last: bool = False) -> pa.Table:
    """One row for each machine and charge period, and one for all else in that period.

    Until the last call, a machine has a row for each SKU. Then they are listed, the costliest last.
    """
    keys, sku = (_KEYS, "list") if at_last else ([*_KEYS, "machine_sku"], "last")
    lines = pa.concat_tables(chunks).sort_by([("largest", "ascending"), ("sku", "ascending")])
    ways = _SUMS | {"sku": sku}
    sums = lines.group_by(keys, use_threads=False).aggregate(list(ways.items()))
    columns = {name: sums[f"{name}_{how}"] for name, how in ways.items()}
    if at_last:
        columns["sku"] = pc.binary_join(columns["sku"], " ")
    return pa.table({key: sums[key] for key in keys} | columns)


def _digest(costs: pa.Table) -> str:
    """The same for the same costs, however they were saved."""
    digest = hashlib.sha256()
    for name in ("start_ms", "end_ms", "billing_period", "effective"):
        digest.update(costs[name].to_numpy().round(6).tobytes())
    for name in ("account", "resource", "sku"):
        cells = costs[name].fill_null("").combine_chunks().dictionary_encode()
        digest.update(
            repr(cells.dictionary.to_pylist()).encode() + cells.indices.to_numpy().tobytes()
        )
    return digest.hexdigest()[:16]


FORMATS = (Format("FOCUS cost export", _recognises, _read),)
