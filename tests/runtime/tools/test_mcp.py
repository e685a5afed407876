"""`mcp_tools`, against servers of the official `mcp` package."""

import sys
from base64 import b64encode

import pytest
from mcp import Client, ClientSession, StdioServerParameters, stdio_client, types
from mcp.server.lowlevel import Server

from support.sessions import outputs, session_with
from turnfold import Image, Result, UsageError, mcp_tools
from turnfold.engine.dialects.writing.names import wire_name
from turnfold.testing import Call, Say, SimulatedProvider
from turnfold.tools.results import to_result

pytestmark = pytest.mark.anyio

PROGRAM = '''
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("sums")

@server.tool("sums.add", annotations=ToolAnnotations(idempotent_hint=True, read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

@server.tool()
def wipe() -> str:
    raise OSError("read-only")

server.run()
'''
DATA = b64encode(b"\x89\xff" * 50).decode()


async def test_a_server_in_another_process():
    script = [Call(wire_name("my/sums.add"), {"a": 2, "b": 3}), Call(wire_name("my/wipe"))]
    provider = SimulatedProvider([*script, Say("Done.")])
    program = StdioServerParameters(command=sys.executable, args=["-c", PROGRAM])
    async with stdio_client(program) as streams, ClientSession(*streams) as client:
        await client.initialize()
        gated = {"wipe": {"needs_approval": True}}
        tools = await mcp_tools(client, prefix="my/", timeout=30, overrides=gated)
        async with session_with(provider, tools=tools) as session:
            [waiting] = (await session.send("Go")).pending
            assert (waiting.name, outputs(provider)) == ("my/wipe", ["5"])
            await session.approve(waiting.key)
            await session.resume()
    assert "Error" in outputs(provider)[-1]
    add = tools[0]
    assert (add.description, add.idempotent, add.timeout) == ("Add two numbers.", False, 30)


def serving(result=None, following=lambda page: page + 1 if page < 2 else None):
    async def list_tools(context, params):
        page = int((params and params.cursor) or 0)
        listed = types.Tool(name=f"t{page}", input_schema={"type": "object"})
        cursor = following(page)
        return types.ListToolsResult(tools=[listed], next_cursor=cursor and str(cursor))

    async def call_tool(context, params):
        return types.CallToolResult.model_validate(result)

    return Client(Server("pages", on_list_tools=list_tools, on_call_tool=call_tool))


async def test_every_page_is_listed_by_either_kind_of_client():
    async with serving() as client:
        for either in (client, client.session):
            assert [tool.name for tool in await mcp_tools(either)] == ["t0", "t1", "t2"]
        assert [tool.name for tool in await mcp_tools(client, only=["t1"])] == ["t1"]


async def test_mistakes_are_refused():
    async with serving() as client, serving(following=lambda page: 1) as endless:
        with pytest.raises(UsageError, match="no tool 't9'"):
            await mcp_tools(client, overrides={"t9": {"needs_approval": True}})
        with pytest.raises(UsageError, match="does not end"):
            await mcp_tools(endless)
    with pytest.raises(UsageError, match="needs an MCP client session"):
        await mcp_tools("server.py")


def text(words):
    return {"type": "text", "text": words}


def resource(**body):
    return {"type": "resource", "resource": {"uri": "file:///a", **body}}


PICTURE = Result(images=(Image("image/png", DATA),))
HIDDEN = "100 bytes of binary data, not shown]"


@pytest.mark.parametrize(
    ("content", "more", "expected"),
    [
        ([], {}, Result("")),
        ([text("No.")], {"isError": True}, Result("No.", is_error=True)),
        ([], {"structuredContent": {"n": 1}}, Result('{"n": 1}')),
        ([text('{"n":1}')], {"structuredContent": {"n": 1}}, Result('{"n":1}')),
        ([text("Found.")], {"structuredContent": {"n": 1}}, Result('Found.\n{"n": 1}')),
        ([{"type": "image", "data": DATA, "mimeType": "image/png"}], {}, PICTURE),
        ([resource(blob=DATA, mimeType="image/png")], {}, PICTURE),
        ([resource(blob=DATA)], {}, Result(f"[resource: file:///a; {HIDDEN}")),
        (
            [{"type": "audio", "data": DATA, "mimeType": "audio/wav"}],
            {},
            Result(f"[audio: audio/wav; {HIDDEN}"),
        ),
        ([resource(text="hi")], {}, Result("[resource: file:///a]\nhi")),
        (
            [resource(blob="aGk=", mimeType="text/csv")],
            {},
            Result("[resource: file:///a, text/csv]\nhi"),
        ),
        (
            [{"type": "resource_link", "uri": "file:///a", "name": "a"}],
            {},
            Result("[resource_link: file:///a, a]"),
        ),
    ],
)
async def test_results(content, more, expected):
    async with serving({"content": content, **more}) as client:
        [tool] = await mcp_tools(client, only=["t0"])
        assert to_result(await tool()) == expected
