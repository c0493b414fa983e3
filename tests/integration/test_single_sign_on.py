"""Logging in at an issuer that is scripted, so that it can answer as no honest one would."""

import base64
import html
import re
from hashlib import sha256
from urllib.parse import parse_qsl

import httpx
import pytest

from agent_reach import AsyncClient, ReachError
from tests.support.cards import card, credential, principal
from tests.support.console import visitor as visitor
from tests.support.console import words
from tests.support.oauth import OAuthServer, new_key


def challenge_of(verifier):
    return base64.urlsafe_b64encode(sha256(verifier.encode()).digest()).decode().rstrip("=")


class ScriptedIssuer:
    def __init__(self, provider, signer):
        self.url, self.signer, self.received = provider.url, signer, provider.received
        self.document = {
            "kind": "Issuer",
            "name": "sso",
            "issuer": self.url,
            "jwks_uri": f"{signer.url}/keys",
            "client_id": "reach",
            "principals": {"*": "staff"},
        }
        endpoints = ("authorization", "token", "userinfo")
        metadata = {f"{each}_endpoint": f"{self.url}/{each}" for each in endpoints}
        self.answers = {"/.well-known/openid-configuration": metadata | {"issuer": self.url}}
        provider.default = lambda request: self.answers.get(request.path, {})

    def sign(self, sub="7", **claims):
        return self.signer.sign(sub, **{"iss": self.url} | claims)

    async def begin(self, web, start=None, access="opaque", **claims):
        """Returns the query of the callback."""
        sent = await web.get("/login/start", params={"issuer": "sso"} | (start or {}))
        self.asked = httpx.URL(sent.headers["location"]).params
        token = self.sign(**{"nonce": self.asked["nonce"]} | claims)
        self.answers["/token"] = {"id_token": token, "access_token": access}
        return {"state": self.asked["state"], "code": "the-code"}

    async def log_in(self, web, *start, **claims):
        return await web.get("/login/callback", params=await self.begin(web, *start, **claims))


@pytest.fixture
async def sso(admin, provider):
    with OAuthServer() as signer:
        issuer = ScriptedIssuer(provider, signer)
        await admin.apply([issuer.document, principal("staff", "*"), principal("boss", "*")])
        yield issuer


async def test_a_login_proves_its_request_and_ends_when_its_issuer_changes(
    stack, admin, sso, visitor, tmp_path
):
    (tmp_path / "secret").write_text("s3cret")
    document = sso.document | {"client_secret": {"file": str(tmp_path / "secret")}}
    await admin.apply([document])
    web, far = await visitor(), "/catalogue?q=a,b;c" + "x" * 3900
    assert (await sso.log_in(web, {"next": far})).headers["location"] == far
    [redeemed] = [each for each in sso.received if each.target == "/token"]
    form = dict(parse_qsl(redeemed.body.decode()))
    assert sso.asked["code_challenge"] == challenge_of(form["code_verifier"])
    assert sso.asked["redirect_uri"] == form["redirect_uri"] == f"{stack.http}/login/callback"
    assert base64.b64decode(redeemed.headers["authorization"].split()[1]) == b"reach:s3cret"
    assert f"staff {sso.url}#7 " in words(await web.get("/connections"))
    assert len(web.cookies) == 1

    await admin.apply([document | {"principals": {"*": "staff", "later": "boss"}}])
    assert (await web.get("/connections")).status_code == 200
    await admin.apply([document | {"principals": {"8": "staff"}}])
    assert "Issuer has changed" in words(await web.get("/"))
    assert (await sso.log_in(web, {"next": "//a.example"}, sub="8")).headers[
        "location"
    ] == "/connections"
    await admin.delete("sso", kind="Issuer")
    assert (await web.get("/")).status_code == 401


async def test_an_answer_that_is_not_for_this_login_is_refused(stack, sso, visitor):
    web, other = await visitor(), await visitor()
    for claims, said in [
        ({"nonce": "another"}, "another login"),
        ({"nonce": None}, "another login"),
        ({"aud": "another"}, "not for the `client_id`"),
        ({"aud": ["reach", "another"], "azp": "another"}, "not for the `client_id`"),
        ({"iss": sso.signer.url}, "`iss`"),
        ({"exp": 1}, "expired"),
        ({"key": new_key("first")}, "not signed"),
        ({"sub": ""}, "did not send your `sub`"),
    ]:
        assert said in words(await sso.log_in(web, **claims))
    sso.received.clear()
    for change, said in [
        ({"iss": sso.signer.url}, "did not come from"),
        ({"error": "access_denied"}, "did not let you in (access_denied)"),
        ({"state": "a; b"}, "another browser"),
    ]:
        answer = await sso.begin(web) | change
        assert said in words(await web.get("/login/callback", params=answer))
    first, _ = await sso.begin(web), await sso.begin(web)
    assert "another browser" in words(await other.get("/login/callback", params=first))
    assert sso.received == []
    assert {(await each.get("/connections")).status_code for each in (web, other)} == {303}
    for _ in range(30):
        answer = await sso.begin(web)
    assert len(web.build_request("GET", "/login").headers["cookie"]) < 4000
    assert (await web.get("/login/callback", params=answer)).status_code == 303
    assert "used up" in words(await web.get("/login/callback", params=answer))
    async with AsyncClient(stack.grpc, sso.sign(aud=["reach", ""])) as program:
        with pytest.raises(ReachError, match="No Issuer"):
            await program.find("anything")


async def test_claims_are_also_taken_from_the_access_token_and_userinfo(admin, sso, visitor):
    rules = {"claim": "realm_access.roles", "principals": {"leads": "boss"}}
    await admin.apply([sso.document | rules | {"end_user_claim": "email"}])
    web, roles = await visitor(), {"realm_access": {"roles": ["leads"]}}
    sso.answers["/userinfo"] = {"sub": "7", "email": "安@a.example", "email_verified": True}
    for wrong in ({"sub": "8"}, {"azp": "another"}, {"key": new_key("first")}):
        assert "is missing" in words(await sso.log_in(web, access=sso.sign(**roles, **wrong)))
    await sso.log_in(web, access=sso.sign(aud="account", azp="reach", **roles))
    assert "boss 安@a.example " in words(await web.get("/connections"))
    sso.answers["/userinfo"]["email_verified"] = False
    assert "not verified" in words(await sso.log_in(web, email="安@a.example", **roles))
    assert "did not send your `email`" in words(await sso.log_in(web, sub="8", **roles))


async def test_the_page_offers_only_the_issuers_of_one_workspace(stack, admin, sso, visitor):
    for_programs = sso.document | {"name": "robots", "client_id": "", "audience": "api"}
    await admin.apply([{"kind": "Workspace", "name": "acme"}, for_programs])
    async with AsyncClient(stack.grpc, stack.admin_key, workspace="acme") as acme:
        await acme.apply([sso.document | {"name": "acme-login"}])
    web = await visitor()
    page = (await web.get("/login")).text
    assert ["Continue with sso" in page, "acme" in page, "robots" in page] == [True, False, False]
    page = (await web.get("/login?workspace=acme")).text
    assert ["with sso" in page, "with acme-login" in page] == [False, True]
    refusal = await sso.log_in(web, {"issuer": "acme-login", "workspace": "acme"})
    assert "no Principal 'staff'" in words(refusal)
    assert "prompt" not in sso.asked
    retry = html.unescape(re.search(r'href="(\S+/login/start\S+)"', refusal.text)[1])
    assert "prompt=login" in (await web.get(retry)).headers["location"]
    await admin.apply([sso.document | {"issuer": f"{sso.url}/"}])
    assert f"must be '{sso.url}'" in words(await web.get("/login/start?issuer=sso"))


async def test_a_key_that_only_calls_leads_to_its_connections(stack, client_for, visitor):
    web, keys = await visitor(), [(await client_for("ann", "*")).key, stack.admin_key]
    pages = [(await web.post("/login", data={"key": key})).headers["location"] for key in keys]
    assert pages == ["/connections", "/"]


async def test_a_token_is_pasted_by_its_person_alone(stack, admin, client_for, replica, visitor):
    await admin.apply(
        [
            credential("notes", replica.url, bearer={"per_user": True}),
            card("note", replica.url, entrypoint={"credential": "notes"}),
        ]
    )
    ann, bob = await client_for("ann", "*"), await client_for("bob", "*")
    link = (await ann.call("note")).error.url
    stranger, as_bob, as_ann = await visitor(), await visitor(bob.key), await visitor(ann.key)
    assert "/login?next=" in (await stranger.post(link, data={"token": "x"})).headers["location"]
    refusal = await as_bob.post(link, data={"token": "bobs"})
    assert (refusal.status_code, "Log in as someone else" in refusal.text) == (403, True)
    assert (await as_ann.get(link + "x")).is_client_error
    assert (await as_ann.post(link, data={"token": "two\nlines"})).status_code == 400
    assert (await ann.call("note")).error.reason == "CONNECTION_REQUIRED"

    assert "connected for ann" in words(await as_ann.post(link, data={"token": " anns "}))
    assert (await ann.call("note")).ok
    assert "Not connected" in words(await as_bob.get("/connections"))
    await as_ann.post("/connections", data={"credential": "notes", "of_env": "prod"})
    link = (await ann.call("note")).error.url
    await stranger.post(link, data={"token": "new"}, headers={"authorization": f"Bearer {ann.key}"})
    assert (await ann.call("note")).ok
    assert [each.headers["authorization"] for each in replica.received] == [
        "Bearer anns",
        "Bearer new",
    ]

    vouched = (await admin.connect("notes", end_user="cy"))["url"]
    assert "only if you are cy" in words(await stranger.get(vouched))
    assert "connected for cy" in words(await stranger.post(vouched, data={"token": "cys"}))
    assert (await stranger.get(vouched)).is_client_error
    assert (await stranger.get("/connections")).status_code == 303


async def test_the_next_person_at_a_browser_cannot_finish_a_consent(
    admin, client_for, provider, replica, visitor
):
    urls = {f"{each}_url": f"{replica.url}/{each}" for each in ("authorize", "token")}
    replica.default = {"access_token": "anns", "token_type": "Bearer"}
    await admin.apply(
        [
            credential("notes", provider.url, oauth2={"client_id": "reach"} | urls),
            card("note", provider.url, entrypoint={"credential": "notes"}),
        ]
    )
    ann, bob = await client_for("ann", "*"), await client_for("bob", "*")
    web = await visitor(ann.key)
    sent = await web.post((await ann.call("note")).error.url)
    answer = {"state": httpx.URL(sent.headers["location"]).params["state"], "code": "c"}
    for key, status, requests in ((bob.key, 403, 0), (ann.key, 200, 1)):
        await web.post("/login", data={"key": key})
        assert (await web.get("/connect/callback", params=answer)).status_code == status
        assert len(replica.received) == requests


async def allow_client(web, name):
    """Logs an MCP client in as the visitor; returns a check of whether its token still works."""
    metadata = (await web.get("/.well-known/oauth-authorization-server")).json()
    back, verifier = "http://127.0.0.1/back", "v" * 43
    wanted = {"client_name": name, "redirect_uris": [back], "token_endpoint_auth_method": "none"}
    registered = (await web.post(metadata["registration_endpoint"], json=wanted)).json()
    client = {"client_id": registered["client_id"], "redirect_uri": back}
    asked = {"response_type": "code", "code_challenge_method": "S256"}
    asked["code_challenge"] = challenge_of(verifier)
    page = await web.get(metadata["authorization_endpoint"], params=client | asked)
    shown = re.search(r'name="shown" value="(.+?)"', page.text)[1]
    sent = await web.post(page.url, data={"shown": shown, "decision": "allow"})
    form = {"grant_type": "authorization_code", "code_verifier": verifier}
    form["code"] = httpx.URL(sent.headers["location"]).params["code"]
    tokens = (await web.post(metadata["token_endpoint"], data=client | form)).json()

    async def works():
        form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
        return (await web.post(metadata["token_endpoint"], data=client | form)).is_success

    return works


async def test_people_of_one_principal_see_and_revoke_only_their_own_clients(admin, sso, visitor):
    ann, bob = await visitor(), await visitor()
    await sso.log_in(ann, sub="ann")
    await sso.log_in(bob, sub="bob")
    anns, bobs = await allow_client(ann, "<i>编辑器"), await allow_client(bob, "Chat")
    page = await ann.get("/connections")
    assert ("<i>编辑器" in words(page), "Chat" in words(page)) == (True, False)
    chosen = {"client": re.search(r'name="client" value="(.+?)"', page.text)[1]}
    await bob.post("/connections", data=chosen)
    assert await anns()
    await ann.post("/connections", data=chosen)
    assert (await anns(), await bobs()) == (False, True)
    await admin.apply([sso.document | {"principals": {"ann": "staff"}}])
    assert not await bobs()


async def test_the_console_answers_under_its_public_and_its_own_names(make_stack, command):
    public = "https://reach.example.com"
    stack = await make_stack("registry", "executor", public_url=public)
    async with httpx.AsyncClient(base_url=stack.http, trust_env=False, timeout=30) as web:

        async def log_in(host, origin):
            headers = {"host": host, "origin": origin}
            answer = await web.post("/login", data={"key": stack.admin_key}, headers=headers)
            return answer.status_code, "; Secure" in answer.headers.get("set-cookie", "")

        for own in ("executor:7471", "reach-http.tools.svc.cluster.local", "10.1.2.3:7471"):
            assert await log_in(own, public) == (303, True)
            assert await log_in(own, f"http://{own}") == (303, False)
        assert await log_in("reach.example.com", public) == (303, True)
        assert await log_in("reach.example.com", "https://other.example") == (403, False)
        assert await log_in("other.example", "https://other.example") == (403, False)
        address, _, code = (await command("console"))["url"].partition("/login#code=")
        answer = await web.post("/login", data={"code": code}, headers={"origin": address})
        assert (address, answer.status_code) == (public, 204)
