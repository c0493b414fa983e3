import os
import sys
from pathlib import Path

import pytest

from agent_reach.files import parse_file
from tests.manual.pages import block_with
from tests.manual.reader import Reader


@pytest.fixture
def reader(own_environment, capfd, monkeypatch, tmp_path):
    """In an empty folder, with `.venv` active. Servers that it starts take free ports."""
    (tmp_path / "desk").mkdir()
    monkeypatch.chdir(tmp_path / "desk")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name, value in {"REACH_PORT": "0", "REACH_HTTP_PORT": "0", "BROWSER": "true"}.items():
        monkeypatch.setenv(name, value)
    made = Reader(capfd)
    yield made
    made.close()


@pytest.fixture
async def stock(reader, admin, provider):
    """The README's card, applied, which the other pages take for granted."""
    text = block_with("README.md", "stock.yaml").split("<<'YAML'\n")[1].split("YAML\n")[0]
    file = reader.save("readme.yaml", text.replace("http://127.0.0.1:9000", provider.url))
    [card] = [each.value for each in parse_file(file)]
    await admin.apply([card])
    provider.default = {"sku": "AB12345678", "stock": 123}
    return card
