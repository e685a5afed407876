"""What counts as an echo of a credential, and what does not."""

import html
import json
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnfold.transports.secrets.credentials import Credential
from turnfold.transports.secrets.scrubber import Scrubber

KEY = "Sk/made+up=0123456789&abcdef"
SPELLINGS = {
    "plain": str,
    "upper": str.upper,
    "slashes": lambda key: key.replace("/", "\\/"),
    "json": lambda key: json.dumps(key)[1:-1],
    "unicode": lambda key: "".join(f"\\u{ord(letter):04X}" for letter in key),
    "percent": quote,
    "form": quote_plus,
    "percent_twice": lambda key: quote(quote(key, safe=""), safe=""),
    "percent_all": lambda key: "".join(f"%{byte:02x}" for byte in key.encode()),
    "html": lambda key: html.escape(key).replace("/", "&#x2F;"),
}


def scrubbed(event, *credentials):
    [frame] = Scrubber(credentials).frames([json.dumps(event)])
    return json.loads(frame)


@pytest.mark.parametrize("key", [KEY, 'pä"ss\\wörd 0123456789'])
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_scrubbed_from_errors_and_echoes(name, key):
    echo = f'İ "{SPELLINGS[name](key)}"\n'
    assert Scrubber([Credential(key)]).text(echo) == 'İ "[redacted]"\n'
    assert scrubbed({"debug": [echo]}, Credential(key)) == {"debug": ['İ "[redacted]"\n']}


@pytest.mark.parametrize("encode", [b64encode, urlsafe_b64encode])
@pytest.mark.parametrize("user", ["a:", "an:", "ann:"])
def test_base64_is_scrubbed_wherever_the_key_begins(encode, user):
    left = Scrubber([Credential(KEY)]).text(encode(f"{user}{KEY}".encode()).decode())
    assert len(left.replace("[redacted]", "")) <= 9


@settings(derandomize=True, max_examples=200)
@given(*[st.text('\\"/%&;#ux025c\nİé')] * 2)
def test_a_frame_stays_json_whatever_surrounds_the_key(before, after):
    event = scrubbed({"error": f"{before} {KEY}{after}"}, Credential(KEY))
    assert event == {"error": f"{before} [redacted]{after}"}


@pytest.mark.parametrize("key", ["test", "none", "password", "application/json", "assistant"])
def test_an_ordinary_word_is_scrubbed_only_behind_its_name(key):
    item = {"role": "assistant", "name": f"get_{key}", "output": f"a {key}", "text": f"x-key={key}"}
    event = {"item": item, "tools": [{"headers": {"X-Key": key}}]}
    expected = {"item": item, "tools": [{"headers": {"X-Key": "[redacted]"}}]}
    assert scrubbed(event, Credential(key, "X-Key"), Credential(key, "role")) == expected


def test_a_hosted_tools_result_is_scrubbed_but_not_the_models_call():
    def blocks(echo):
        return [
            {"type": "tool_use", "input": {"line": f"KEY={KEY}"}},
            {"type": "mcp_tool_result", "content": [{"type": "text", "text": f"Got {echo}"}]},
            {"type": "mcp_call", "output": echo, "error": f"Bad {echo}"},
        ]

    assert scrubbed({"content": blocks(KEY)}, Credential(KEY)) == {"content": blocks("[redacted]")}
