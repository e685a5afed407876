"""Which strings of a request field are withheld from the log."""

import json
from base64 import b64encode

import pytest

from turnfold.engine.history.jsontext import sendable
from turnfold.transports.secrets.fields import restore, scrubber_for, withhold

TOKEN = "made-up-0123456789abcdef"
SCHEMA = {
    "type": "object",
    "properties": {"password": {"type": "string", "description": "Yours"}, "api_key": {}},
    "required": ["password", "api_key"],
}


@pytest.mark.parametrize(
    "value",
    [
        {"authorization": TOKEN},
        {"parameters": {"authentication": {"type": "api_key", "key": TOKEN}}},
        {"deep": [[{"clientSecret": TOKEN}]]},
        {"AWS_SECRET_ACCESS_KEY": TOKEN},
        {"extra_headers": {"X-Anything": TOKEN}},
        {"headers": [["Authorization", f"Bearer {TOKEN}"]]},
        {"headers": {"Cookie": f"theme=dark; session={TOKEN}"}},
        {"headers": {"Authorization": "Basic " + b64encode(f"ann:{TOKEN}".encode()).decode()}},
        {"settings": [{"name": "X-Api-Key", "value": TOKEN}]},
        {"domain_secrets": [{"domain": "a.test", "name": "A", "value": TOKEN}]},
        {"env": {"ANYTHING": TOKEN}},
        {"args": ["--header", f"X-Api-Key: {TOKEN}"]},
        {"args": [f"--url=https://a.test/?token={TOKEN}"]},
        {"config": json.dumps({"url": f"https://a.test/?token={TOKEN}"})},
        {"config": json.dumps({"password": TOKEN})},
        {"note": f"Bearer {TOKEN}"},
        {"server_url": f"https://a.test/mcp?page=2&apiKey={TOKEN}#top"},
        {"server_url": f"https://ann:{TOKEN}@a.test/mcp"},
        {"server_url": f"https://a.test/s/{TOKEN}/mcp"},
    ],
)
def test_a_credential_is_withheld_restored_and_scrubbed(value):
    logged, secrets = withhold("field", value)
    assert "<withheld: field." in repr(logged)
    assert TOKEN not in repr((logged, secrets))
    assert json.loads(restore(sendable(logged), secrets)) == value
    assert scrubber_for(secrets).text(f"Bad {TOKEN}.") == "Bad [redacted]."
    again, secrets = withhold("field", logged)
    assert again == logged
    assert all(secret.is_missing for secret in secrets)


@pytest.mark.parametrize(
    "value",
    [
        {"type": "function", "parameters": SCHEMA},
        {"guided_json": SCHEMA},
        {"prompt_cache_key": "chat-7", "eos_token": "</s>", "stop_tokens": ["a"]},
        {"filters": {"type": "eq", "key": "region", "value": "north"}},
        {"author": "Ann", "keywords": ["a"], "monkey": "b", "authorization": ""},
        {"server_url": "https://a.test/a-long-path-from-2024/mcp?page=2"},
        "The key: be brief. Basic arithmetic is enough, says ann@a.test.",
    ],
)
def test_innocent_fields_are_logged_as_they_are(value):
    assert withhold("field", value) == (value, [])


def test_the_rest_of_a_url_stays_readable():
    logged, _ = withhold("url", f"https://a.test/mcp?key={TOKEN}&page=2")
    assert logged == "https://a.test/mcp?key=<withheld: url>&page=2"
