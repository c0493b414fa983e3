"""The page on Vault."""

from tests.manual.pages import follows
from tests.support.cards import card


@follows("docs/providers/vault.md")
async def test_a_credential_comes_from_vault(reader, vault, admin, provider):
    reader.swaps = {"https://crm.example.com": provider.url}
    vault.put("crm", token="sesame")
    await reader.apply("kind: Credential")
    await reader.apply("kind: Workspace")
    await admin.apply([card("crm.get", provider.url, entrypoint={"credential": "crm"})])
    await reader.type("reach call crm.get")
    assert provider.received[0].headers["authorization"] == "Bearer sesame"
