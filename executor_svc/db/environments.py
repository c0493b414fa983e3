"""Limits a query to the environments that a caller reaches, so that its pages are full."""

import re

from sqlalchemy import ColumnElement, false, or_

from reach_core.catalog.caller import Caller


def within_reach(column: ColumnElement[str], caller: Caller) -> list[ColumnElement[bool]]:
    found = [column == caller.env] if caller.env else []
    if not caller.envs.everything:
        found.append(or_(false(), *(_matches(column, each) for each in caller.envs.texts)))
    return found


def _matches(column: ColumnElement[str], pattern: str) -> ColumnElement[bool]:
    """This grants access, so it cannot use LIKE, which ignores letter case on SQLite."""
    if "*" not in pattern:
        return column == pattern
    return column.regexp_match(f"^{'.*'.join(map(re.escape, pattern.split('*')))}$")
