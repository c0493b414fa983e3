"""The README's commands work as they are printed, and the manual's examples and links hold."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agent_reach.files import parse_file
from agent_reach.resources import parse_resource

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


async def test_the_readme_wraps_an_api(with_model, provider, tmp_path):
    [script] = [each for each in blocks(PAGES[0], "sh") if "reach up &" in each]
    script = script.replace("http://127.0.0.1:9000", provider.url).replace(
        "reach apply", "for _ in {1..60}; do reach status && break; sleep 0.5; done; reach apply", 1
    )
    (tmp_path / ".venv").symlink_to(sys.prefix)
    done = await asyncio.to_thread(
        subprocess.run,
        ["bash", "-ec", f"trap 'kill $!; wait' EXIT\n{script}"],
        cwd=tmp_path,
        env=os.environ | {"REACH_PORT": "0", "REACH_HTTP_PORT": "0", "BROWSER": "true"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert [each.target for each in provider.received] == ["/stock/AB12345678"]
    assert "mcpServers" in done.stdout


def test_every_whole_resource_in_the_manual_is_valid(tmp_path):
    whole = []
    for page in PAGES:
        for number, block in enumerate(blocks(page, "yaml")):
            (file := tmp_path / f"{page.stem}-{number}.yaml").write_text(block)
            if re.search(r"^(\{?kind|name):", block, re.M) and "${" not in block:
                documents = [each.value for each in parse_file(file)]
                whole += [each for each in documents if "kind" in each or "effect" in each]
    assert len(whole) > 20
    for document in whole:
        assert parse_resource(document).name == document["name"], json.dumps(document)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings
            ]
