"""The page on `LocalReach`."""

from tests.manual.pages import follows


@follows("docs/start/local.md")
async def test_reach_runs_within_a_block(reader):
    names = await reader.python("LocalReach")
    assert "Hello, Ada!" in str(names["result"].data)
    assert not names["reach"].home.exists()
