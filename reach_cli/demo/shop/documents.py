"""The shop's card files, with this run's addresses filled in."""

from pathlib import Path
from string import Template
from typing import Any

from agent_reach.files import parse_file

_FOLDER = Path(__file__).with_name("cards")


def documents(*names: str, **values: str) -> list[dict[str, Any]]:
    def fill(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: fill(value) for key, value in part.items()}
        if isinstance(part, list):
            return [fill(value) for value in part]
        return Template(part).substitute(values) if isinstance(part, str) else part

    return [fill(each.value) for name in names for each in parse_file(_FOLDER / name)]
