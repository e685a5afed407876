"""URL, key, header and proxy rules. Nothing here dials."""

import ssl
import subprocess
import sys

import pytest

from turnfold.engine.errors import UsageError
from turnfold.transports import Endpoint, Tls, transport_for
from turnfold.transports.endpoint.headers import request_headers

KEY = "sk-test-0123456789"
GATEWAY = "wss://gateway.test/v1/responses"
AZURE = "https://mine.openai.azure.com/openai"


def headers_of(*args, **settings):
    endpoint = Endpoint(*args, **settings)
    return request_headers(endpoint, endpoint.key)


def test_the_default_is_openais_socket_with_bearer_beta_and_attribution():
    endpoint = Endpoint(api_key=KEY)
    headers = request_headers(endpoint, KEY)
    assert endpoint.public_url == "wss://api.openai.com/v1/responses"
    assert (endpoint.route, endpoint.dialect) == ("websocket", "responses")
    assert headers["Authorization"] == f"Bearer {KEY}"
    assert headers["OpenAI-Beta"] == "responses-websocket=v1"
    assert headers["originator"] == "turnfold"
    assert headers["User-Agent"] == f"turnfold/{headers['version']}"


def test_attribution_can_name_the_host_application():
    headers = headers_of(api_key=KEY, application="helper/2.1")
    named = headers["originator"], headers["version"], headers["User-Agent"]
    assert named == ("helper", "2.1", "helper/2.1")


@pytest.mark.parametrize("host", ["gateway.test", "mine.openai.azure.com", "api.openai.com.test"])
def test_other_hosts_get_no_attribution(host):
    headers = headers_of(f"wss://{host}/openai/v1/responses", api_key=KEY)
    assert set(headers) == {"Host", "User-Agent", "Authorization", "OpenAI-Beta"}


def test_every_host_is_told_the_user_agent():
    assert headers_of(GATEWAY)["User-Agent"].startswith("turnfold/")
    assert headers_of(GATEWAY, application="helper/2.1")["User-Agent"] == "helper/2.1"


def test_extra_headers_are_added_and_replace_ours_in_any_case():
    extra = {"x-request-id": "17", "openai-beta": "other", "AUTHORIZATION": "Token t"}
    extra["user-agent"] = "mine"
    assert headers_of(GATEWAY, api_key=KEY, headers=extra) == {"Host": "gateway.test", **extra}


@pytest.mark.parametrize(
    ("url", "key", "expected"),
    [
        (f"{AZURE}/v1/responses", KEY, {"Authorization"}),
        (f"{AZURE}/deployments/d/chat/completions?api-version=1", KEY, {"api-key"}),
        (f"{AZURE}/deployments/d/chat/completions", "eyJhbGci.e30.c2ln", {"Authorization"}),
        ("https://api.anthropic.com/v1/messages", KEY, {"Authorization", "anthropic-version"}),
        ("http://localhost/v1/messages", KEY, {"Authorization", "x-api-key", "anthropic-version"}),
        ("http://localhost/v1/chat/completions", None, set()),
    ],
)
def test_each_provider_gets_the_key_in_its_own_way(url, key, expected):
    usual = {"Host", "User-Agent", "Content-Type", "Accept", "Accept-Encoding"}
    assert set(headers_of(url, api_key=key)) == usual | expected


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("wss://API.openai.com/v1/responses", "OPENAI_API_KEY"),
        ("https://eu.api.openai.com/v1/responses", "OPENAI_API_KEY"),
        ("https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY"),
        (f"{AZURE}/v1/responses", "AZURE_OPENAI_API_KEY"),
        ("wss://api.x.ai/v1/responses", "XAI_API_KEY"),
    ],
)
def test_a_providers_host_takes_its_own_variable(monkeypatch, url, variable):
    with pytest.raises(UsageError, match=f"Set {variable}"):
        Endpoint(url)
    monkeypatch.setenv(variable, f"{KEY}\r\n")
    assert Endpoint(url).key == KEY
    assert Endpoint(url, api_key="given").key == "given"
    assert Endpoint(url, headers={"Authorization": "Bearer own"}).key is None


@pytest.mark.parametrize(
    "host", ["localhost", "api.openai.com.test", "notapi.openai.com", "api.openai.com@other.test"]
)
def test_a_variable_goes_to_no_other_host(monkeypatch, host):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert KEY not in str(headers_of(f"wss://{host}/v1/responses"))


def test_a_variable_never_goes_without_tls(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(UsageError, match="only sent over TLS"):
        Endpoint("ws://api.openai.com/v1/responses", allow_insecure_key=True)


@pytest.mark.parametrize(
    ("url", "settings"),
    [
        ("ws://lan.test/responses", {"api_key": KEY}),
        ("ws://127.0.0.1.test/responses", {"api_key": lambda: KEY}),
        (f"http://me:{KEY}@lan.test/responses", {}),
        (f"http://lan.test/responses?api%2Dkey={KEY}", {}),
        ("http://lan.test/responses", {"headers": {"X-Auth-Token": KEY}}),
        ("ws://127.0.0.1/responses", {"api_key": KEY, "proxy": "http://proxy.test"}),
        ("ws://lan.test/responses", {"api_key": KEY, "proxy": "http://127.0.0.1:1"}),
    ],
)
def test_credentials_leave_the_machine_unencrypted_only_on_request(url, settings):
    with pytest.raises(UsageError, match="allow_insecure_key") as caught:
        Endpoint(url, **settings)
    assert KEY not in str(caught.value)
    assert KEY not in repr(Endpoint(url, **settings, allow_insecure_key=True))


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1:80", "[::1]:8000", "0.0.0.0:8000"])
def test_loopback_may_have_a_key_in_the_clear(host):
    assert headers_of(f"ws://{host}/v1/responses", api_key=KEY)["Host"] == host


def test_a_server_on_the_network_works_without_a_key():
    url = "http://lan.test:11434/v1/chat/completions/?api-version=1"
    assert Endpoint(url, headers={"Idempotency-Key": "1"}).dialect == "chat"


def test_a_base_url_is_answered_with_the_full_urls():
    with pytest.raises(UsageError, match="http://localhost:11434/v1/chat/completions"):
        Endpoint("http://localhost:11434/v1")
    assert Endpoint("http://localhost/generate", dialect="chat").dialect == "chat"


def test_over_http_changes_only_the_scheme():
    endpoint = Endpoint("WSS://me:pw@gateway.test:444/x?a=b#c", dialect="responses", proxy=False)
    fallback = endpoint.over_http()
    assert (fallback.route, fallback.public_url) == ("http", "https://gateway.test:444/x")
    assert (fallback.address.target, fallback.address.login) == ("/x?a=b", ("me", "pw"))
    assert fallback.over_http().url == fallback.url
    assert transport_for(fallback).route == "http"


def test_only_a_callable_key_is_refreshable():
    assert Endpoint(api_key=lambda: KEY).over_http().refreshable
    assert not Endpoint(api_key=KEY).refreshable


@pytest.mark.parametrize(
    "settings",
    [
        {"url": None},
        {"url": f"gateway.test/responses?key={KEY}"},
        {"url": f"wss://me:{KEY}/responses"},
        {"url": f"wss://[{KEY}/responses"},
        {"url": f"wss://a b/responses?key={KEY}"},
        {"url": f"{GATEWAY}\r\nX: {KEY}"},
        {"url": "wss://gateway.test/v1/messages"},
        {"url": "wss://me:pw@gateway.test/responses", "api_key": KEY},
        {"api_key": f"{KEY}\nX: y"},
        {"api_key": f"{KEY}é"},
        {"api_key": KEY.encode()},
        {"headers": {"X-Key": f"{KEY}\r\nX: y"}},
        {"headers": {f"X-Key: {KEY}": ""}},
        {"headers": {"X-Count": 1}},
        {"headers": {"Upgrade": "h2c"}},
        {"headers": [KEY]},
        {"proxy": f"socks5://me:{KEY}@proxy.test"},
        {"proxy": True},
        {"application": "a\nb"},
        {"dialect": "gemini"},
        {"ping_interval": 0},
        {"pong_timeout": float("nan")},
        {"max_frame_size": None},
        {"tls": "ca.pem"},
        {"tls": Tls(ca="missing.pem")},
        {"tls": Tls(ca=__file__)},
        {"tls": Tls(cert=__file__, key=KEY, password=KEY)},
    ],
)
def test_bad_settings_are_refused_without_quoting_them(settings):
    with pytest.raises(UsageError) as caught:
        Endpoint(**{"url": GATEWAY, **settings})
    assert KEY not in str(caught.value)
    assert caught.value.__context__ is None


def test_verification_cannot_be_switched_off():
    lax = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    lax.check_hostname = False
    with pytest.raises(UsageError, match="cannot be switched off"):
        Endpoint(GATEWAY, tls=lax)
    with pytest.raises(UsageError, match="cannot be switched off"):
        Tls(verify=False)


@pytest.mark.parametrize(
    ("variables", "url", "expected"),
    [
        ({"HTTPS_PROXY": "a.test:1", "HTTP_PROXY": "b.test"}, GATEWAY, "a.test"),
        ({"https_proxy": "a.test", "Http_Proxy": "b.test"}, "ws://lan.test/responses", "b.test"),
        ({"ALL_PROXY": "http://c.test"}, GATEWAY, "c.test"),
        ({"HTTP_PROXY": "http://b.test"}, GATEWAY, None),
        ({"ALL_PROXY": "c.test", "NO_PROXY": "x.test, .gateway.test"}, GATEWAY, None),
        ({"ALL_PROXY": "c.test", "no_proxy": "gateway.test:443"}, GATEWAY, None),
        ({"ALL_PROXY": "c.test", "NO_PROXY": "way.test"}, GATEWAY, "c.test"),
        ({"ALL_PROXY": "socks5://c.test", "NO_PROXY": "*"}, GATEWAY, None),
        ({"ALL_PROXY": "c.test"}, "ws://localhost/responses", None),
    ],
)
def test_the_usual_variables_choose_the_proxy(monkeypatch, variables, url, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for endpoint in (Endpoint(url), Endpoint(url).over_http()):
        assert getattr(endpoint.proxy_address, "host", None) == expected
    assert Endpoint(url, proxy=False).proxy_address is None


def test_importing_loads_no_network_library():
    code = "import sys, turnfold.transports; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"trio", "trio_websocket", "websockets", "httpx2", "httpcore2"} & set(loaded)
