"""Tools from a client of the Model Context Protocol. The `mcp` package is never imported."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any, Unpack, get_type_hints

from turnfold.engine.errors import UsageError
from turnfold.engine.history.items import Item
from turnfold.tools.definitions import CallOptions, Tool, ToolOptions, tool

_MAX_PAGES = 10_000


async def mcp_tools(
    client: Any,
    *,
    prefix: str = "",
    only: Collection[str] | None = None,
    overrides: Mapping[str, ToolOptions] | None = None,
    **options: Unpack[CallOptions],
) -> list[Tool]:
    """Returns the tools of an MCP server, given a connected `mcp.ClientSession` or `mcp.Client`.

    `prefix` goes before each name. `options` are those of `tool`, for all the tools, and
    `overrides` has options for single ones. It and `only` use the server's names. The server's
    annotations are hints that nobody has checked, so they set no option.
    """
    if not inspect.iscoroutinefunction(getattr(client, "list_tools", None)):
        raise UsageError(f"mcp_tools needs an MCP client session, not {type(client).__name__}")
    if isinstance(only, str):
        raise UsageError(f"only= takes a list of names, such as [{only!r}]")
    listed, overrides = await _list_tools(client), overrides or {}
    # A misspelt name could leave a tool without its approval.
    if unknown := {*(only or ()), *overrides} - listed.keys():
        raise UsageError(f"the MCP server has no tool {min(unknown)!r}: it has {sorted(listed)}")
    return [
        _tool(client, entry, prefix, {**options, **overrides.get(name, {})})
        for name, entry in listed.items()
        if only is None or name in only
    ]


def _tool(client: Any, entry: Item, prefix: str, options: ToolOptions) -> Tool:
    async def call(**arguments: object) -> object:
        return await client.call_tool(entry["name"], arguments)

    described: ToolOptions = {
        "name": prefix + entry["name"],
        "description": entry.get("description") or entry.get("title") or "",
        # MCP lets a tool with no arguments leave out `properties`, and OpenAI does not.
        "parameters": {"type": "object", "properties": {}, **entry["inputSchema"]},
    }
    return tool(call, **described | options)


async def _list_tools(client: Any) -> dict[str, Item]:
    """Returns every page's tools by name, in the protocol's own spelling."""
    listed: dict[str, Item] = {}
    cursors: set[str] = set()
    page = await client.list_tools()
    while True:
        data = page.model_dump(mode="json", by_alias=True)
        listed |= {entry["name"]: entry for entry in data["tools"]}
        if not (cursor := data.get("nextCursor")):
            return listed
        if cursor in cursors or len(cursors) >= _MAX_PAGES:
            raise UsageError("the MCP server's list of tools does not end")
        cursors.add(cursor)
        page = await client.list_tools(**_page_arguments(client, cursor))


def _page_arguments(client: Any, cursor: str) -> dict[str, object]:
    """A `Client` takes the cursor itself, and a `ClientSession` a model that holds it."""
    from pydantic import TypeAdapter

    if "params" not in inspect.signature(client.list_tools).parameters:
        return {"cursor": cursor}
    model = get_type_hints(client.list_tools)["params"]
    return {"params": TypeAdapter(model).validate_python({"cursor": cursor})}
