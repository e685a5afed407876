"""Tool names that providers refuse."""

import re

import pytest

from support.sessions import DIALECTS, outputs, session_with
from turnfold import UsageError, current_call, external_tool, tool
from turnfold.engine.dialects.writing.names import wire_name
from turnfold.testing import Call, Say, SimulatedProvider

ODD = ["files.read", "files/read", "files read", "読む", "書く", "1.a", "a" * 65, "a" * 128]


def test_each_name_gets_a_portable_one_of_its_own():
    mapped = {wire_name(name) for name in [*ODD, "files_read"]}
    assert len(mapped) == len(ODD) + 1
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name) for name in mapped)


def test_stored_histories_can_rely_on_the_mapping():
    assert wire_name("files.read") == "files_read_601e4eb6"
    assert [wire_name(name) for name in ("read-2", "a" * 64)] == ["read-2", "a" * 64]


@pytest.mark.trio
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("spelt", [wire_name, str])
async def test_the_host_sees_its_own_names(dialect, spelt):
    provider = SimulatedProvider([Call(spelt("files.read")), Call(spelt("尋ねる")), Say("Done.")])
    tools = [tool(lambda: current_call().name, name="files.read"), external_tool("尋ねる")]
    async with session_with(provider, dialect, tools=tools) as session:
        [waiting] = (await session.send("Go")).pending
    assert (outputs(provider), waiting.name) == (["files.read"], "尋ねる")
    sent = [entry.get("function", entry)["name"] for entry in provider.requests[0].body["tools"]]
    assert sent == [wire_name("files.read"), wire_name("尋ねる")]


@pytest.mark.trio
async def test_a_tool_cannot_take_anothers_mapped_name():
    tools = [external_tool("a.b"), external_tool(wire_name("a.b"))]
    with pytest.raises(UsageError, match="two tools are named"):
        async with session_with(SimulatedProvider(), tools=tools):
            pass


@pytest.mark.parametrize("name", ["", " ", "a\nb", "a\udce9", "a" * 257, 7])
def test_what_is_no_name_is_refused(name):
    with pytest.raises(UsageError, match="cannot name a tool"):
        external_tool(name)
