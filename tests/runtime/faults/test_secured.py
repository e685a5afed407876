"""Whole sessions through TLS and proxies, and the secrecy of their credentials."""

import logging
import os
import traceback

import pytest

from support.proxy import Proxy
from support.tls import Authority
from support.trials import ROUTES, Trial, two_steps, url_of
from turnfold import ConnectionFailed, ProviderError, Tls, TurnFailed
from turnfold.engine import events
from turnfold.testing import Drop, Error, Failed, Refuse, SimulatedProvider

pytestmark = pytest.mark.anyio

KEY = "sk-live-4f9a1c77e2"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("mutual", [False, True], ids=["private_ca", "client_certificate"])
async def test_tls(mutual, route, authority):
    identity = {"cert": authority.client_cert, "key": authority.client_key} if mutual else {}
    context = authority.server_context(require_client=mutual)
    with SimulatedProvider(two_steps, tls=context, faults=[None, Drop("text")]) as provider:
        trial = Trial(provider, route)
        trial.assert_whole(await trial.run(tls=Tls(ca=authority.ca, **identity)))
    assert len(provider.requests) == 4


@pytest.mark.parametrize("route", ["socket", "chat"])
@pytest.mark.parametrize("flaw", ["unknown_ca", "wrong_name"])
async def test_bad_certificate(flaw, route, authority):
    names, tls = ([], None) if flaw == "unknown_ca" else (["other.test"], Tls(ca=authority.ca))
    with SimulatedProvider(tls=authority.server_context(*names)) as provider:
        trial = Trial(provider, route)
        with pytest.raises(ConnectionFailed, match="TLS verification failed"):
            await trial.run(tls=tls, api_key=KEY)
    assert len(trial.logged(events.Dialing)) == 1
    assert provider.handshakes == provider.requests == []


@pytest.mark.parametrize("route", ["socket", "anthropic"])
@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "all_proxy", "http_proxy"])
async def test_proxy_variable(variable, route, authority, monkeypatch):
    secure = variable != "http_proxy"
    context = authority.server_context() if secure else None
    provider = SimulatedProvider(two_steps, tls=context, faults=[None, Drop("text", code=1000)])
    with provider, Proxy(login="ann:pa55word") as proxy:
        monkeypatch.setenv(variable, proxy.url.replace("//", "//ann:pa55word@"))
        # The variables never apply to loopback. The proxy takes this name there.
        url = url_of(provider, route).replace("127.0.0.1", "provider.test")
        options = {"tls": Tls(ca=authority.ca), "api_key": KEY} if secure else {}
        trial = Trial(provider, route)
        trial.assert_whole(await trial.run(url=url, **options))
    assert len(provider.requests) == 4
    assert proxy.requests
    assert KEY not in str(proxy.requests)
    assert "pa55word" not in str(trial.events)


async def test_fallback_keeps_tls_proxy_and_key(authority):
    context, refusals = authority.server_context(), [Refuse(426, always=True)]
    provider = SimulatedProvider(two_steps, tls=context, handshakes=refusals, api_key=KEY)
    with provider, Proxy() as proxy:
        trial = Trial(provider)
        trial.assert_whole(await trial.run(tls=Tls(ca=authority.ca), proxy=proxy.url, api_key=KEY))
    assert len(proxy.requests) >= 2


async def test_proxy_wants_a_login():
    with SimulatedProvider() as provider, Proxy(login="ann:pa55word") as proxy:
        with pytest.raises(ProviderError, match="407"):
            await Trial(provider).run(proxy=proxy.url)
        assert len(proxy.requests) == 1


ECHO = f"Bad key {KEY}, header hdr-77aa88bb, query qry-99cc00dd"
ECHOES = {
    "error": Error("invalid_api_key", message=ECHO),
    "error_mid_answer": Error("invalid_prompt", message=ECHO, at="text"),
    "failed": Failed("invalid_prompt", message=ECHO),
    "page": Refuse(402, body=ECHO),
    "close_reason": Drop("text", code=1008, reason=ECHO),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", ECHOES)
async def test_no_credential_leaks(name, route, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, logger="turnfold")
    with SimulatedProvider(two_steps, faults=[None, *[ECHOES[name]] * 6], api_key=KEY) as provider:
        trial = Trial(provider, route)
        url = f"{url_of(provider, route)}?token=qry-99cc00dd"
        options = {"api_key": KEY, "headers": {"x-auth-token": "hdr-77aa88bb"}}
        async with trial.open(url=url, store=tmp_path, **options) as session:
            with pytest.raises(TurnFailed) as raised:
                await trial.turn(session)
    assert provider.requests[0].headers["x-auth-token"] == "hdr-77aa88bb"
    shown = [
        *traceback.format_exception(raised.value),
        *map(repr, [raised.value, session, session.state, trial.updates, trial.events]),
        (tmp_path / "trial.jsonl").read_text(),
        caplog.text,
    ]
    for secret in (KEY, "hdr-77aa88bb", "qry-99cc00dd"):
        assert not [text for text in shown if secret in text]
