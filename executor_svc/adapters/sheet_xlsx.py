"""A tab of a workbook as a table. Needs the extra `sheet`."""

import io
import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any

from openpyxl import load_workbook

from agent_reach.errors import shorten
from agent_reach.resources.transports.sheet import Sheet
from executor_svc.adapters.sheet_table import (
    HEADER_WITHIN,
    BadSheet,
    Cell,
    Row,
    Table,
    bounded,
    column_name,
    find_header,
    no_header,
    tidy,
)

MAX_UNPACKED_BYTES = 128 * 1024 * 1024

_is_padded = re.compile(r"0[0 -]*0").fullmatch
_QUOTING = re.compile(r'["\\]')


def read_xlsx(data: bytes, spec: Sheet) -> Table:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # zipfile unpacks no more of a part than the size that is declared here.
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise BadSheet(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB; split it")
        with closing(
            load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
        ) as book:
            return _table(_tabs(book.worksheets, spec.tab), spec)
    except BadSheet:
        raise
    except Exception:  # openpyxl lets through whatever a damaged part causes
        raise BadSheet(
            "it is not a whole xlsx workbook; save it again as one, without a password"
        ) from None


def _tabs(tabs: list[Any], name: str) -> list[Any]:
    if not name:
        return [tab for tab in tabs if tab.sheet_state == "visible"]
    exact = [tab for tab in tabs if tab.title == name]
    if found := exact or [tab for tab in tabs if column_name(tab.title) == column_name(name)]:
        return found
    raise BadSheet(f"it has no tab {name!r}, only {_titles(tabs)}")


def _titles(tabs: list[Any]) -> str:
    return shorten(", ".join(repr(tab.title) for tab in tabs))


def _table(tabs: list[Any], spec: Sheet) -> Table:
    tops = {tab: list(islice(_rows(tab), HEADER_WITHIN)) for tab in tabs}
    headers = {
        tab: position
        for tab, top in tops.items()
        if (position := find_header(top, spec.match)) is not None
    }
    if not headers:
        raise no_header([row for top in tops.values() for row in top], spec.match)
    if len(headers) > 1:
        raise BadSheet(f"the tabs {_titles(list(headers))} all fit; name one in the card's `tab`")
    tab, position = headers.popitem()
    return Table(tops[tab][position], islice(bounded(_rows(tab)), position + 1, None), spec.match)


def _rows(tab: Any) -> Iterator[Row]:
    tab.reset_dimensions()  # some programs state a wrong size, which would hide rows
    return (tuple(map(_value, row)) for row in tab.iter_rows())


def _value(cell: Any) -> Cell:
    value = cell.value
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return tidy(value)
    if isinstance(value, datetime) and value.time() == time() and not _shows_time(cell):
        return value.date().isoformat()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{'-' * (value.days < 0)}PT{abs(value.total_seconds()):.15g}S"
    if not math.isfinite(value):
        return str(value)
    if isinstance(value, float) and not value.is_integer():
        return float(f"{value:.15g}")  # the digits that a spreadsheet keeps and shows
    layout = _QUOTING.sub("", cell.number_format.partition(";")[0])
    return _padded(int(value), layout) if value >= 0 and _is_padded(layout) else int(value)


def _shows_time(cell: Any) -> bool:
    return ":" in cell.number_format


def _padded(number: int, layout: str) -> str:
    """As a format such as 00000 or 000-0000 shows it."""
    places = layout.count("0")
    digits = str(number).zfill(places)
    return digits[:-places] + layout.replace("0", "{}").format(*digits[-places:])
