"""One tool loop on each library, as its users would write it. The tests run these too.

Each takes a provider's address, plain tool functions and the options of the embed client, and
returns the model's last words.
"""

import asyncio
import inspect
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

from attrs import Factory, frozen

from turnfold import embed

# No library may call home.
os.environ |= {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
}

KEY = "sk-test-0123456789abcdefghij"
_TYPES = {int: "integer", str: "string"}


@frozen
class Job:
    """What a program is to do."""

    base_url: str
    tools: Sequence[Callable[..., Any]] = ()
    prompt: str = "Go"
    stream: bool = False
    model: str = "test-model"
    client: dict[str, Any] = Factory(dict)


def _schema(tool: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(tool).parameters.values()
    properties = {each.name: {"type": _TYPES[each.annotation]} for each in parameters}
    return {"type": "object", "properties": properties, "required": list(properties)}


def openai_sdk(job: Job) -> str:
    """Chat Completions, blocking."""
    from openai import OpenAI, omit

    tools = {tool.__name__: tool for tool in job.tools}
    offered = [
        {"type": "function", "function": {"name": name, "parameters": _schema(tool)}}
        for name, tool in tools.items()
    ]
    messages: list[Any] = [{"role": "user", "content": job.prompt}]
    request = {"model": job.model, "messages": messages, "tools": offered or omit}
    with OpenAI(base_url=job.base_url, api_key=KEY, http_client=embed.Client(**job.client)) as api:
        while True:
            if job.stream:
                with api.chat.completions.stream(**request) as stream:
                    message = stream.get_final_completion().choices[0].message
            else:
                message = api.chat.completions.create(**request).choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                result = tools[call.function.name](**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})


def anthropic_sdk(job: Job) -> str:
    """Messages, under asyncio. Its tools block the event loop."""
    from anthropic import AsyncAnthropic, omit

    tools = {tool.__name__: tool for tool in job.tools}
    offered = [{"name": name, "input_schema": _schema(tool)} for name, tool in tools.items()]
    messages: list[Any] = [{"role": "user", "content": job.prompt}]
    request = {"model": job.model, "messages": messages, "tools": offered or omit}

    async def main() -> str:
        url, client = job.base_url.removesuffix("/v1"), embed.AsyncClient(**job.client)
        async with AsyncAnthropic(base_url=url, api_key=KEY, http_client=client) as api:
            while True:
                if job.stream:
                    async with api.messages.stream(**request, max_tokens=1000) as stream:
                        message = await stream.get_final_message()
                else:
                    message = await api.messages.create(**request, max_tokens=1000)
                calls = [block for block in message.content if block.type == "tool_use"]
                if not calls:
                    return message.content[-1].text
                results = [
                    {
                        "type": "tool_result",
                        "tool_use_id": call.id,
                        "content": str(tools[call.name](**call.input)),
                    }
                    for call in calls
                ]
                messages.append({"role": "assistant", "content": message.content})
                messages.append({"role": "user", "content": results})

    return asyncio.run(main())


def openai_agents(job: Job) -> str:
    """Responses, under asyncio."""
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool
    from openai import AsyncOpenAI

    async def main() -> str:
        client = embed.AsyncClient(**job.client)
        async with AsyncOpenAI(base_url=job.base_url, api_key=KEY, http_client=client) as api:
            model = OpenAIResponsesModel(job.model, api)
            agent = Agent("clerk", model=model, tools=[*map(function_tool, job.tools)])
            if not job.stream:
                return (await Runner.run(agent, job.prompt, max_turns=1000)).final_output
            result = Runner.run_streamed(agent, job.prompt, max_turns=1000)
            async for _ in result.stream_events():
                pass
            return result.final_output

    return asyncio.run(main())


def pydantic_ai(job: Job) -> str:
    """Chat Completions, under asyncio."""
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def watch(_: object, events: Any) -> None:
        async for _ in events:
            pass

    async def main() -> str:
        async with embed.AsyncClient(**job.client) as client:
            provider = OpenAIProvider(base_url=job.base_url, api_key=KEY, http_client=client)
            agent = Agent(OpenAIChatModel(job.model, provider=provider), tools=job.tools)
            result = await agent.run(
                job.prompt,
                usage_limits=UsageLimits(request_limit=None),
                event_stream_handler=watch if job.stream else None,
            )
            return result.output

    return asyncio.run(main())


def langchain(job: Job) -> str:
    """Messages, blocking, with tools in threads."""
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_core.tools import tool

    with embed.Client(**job.client) as client:
        model = ChatAnthropic(
            model=job.model,
            base_url=job.base_url.removesuffix("/v1"),
            api_key=KEY,
            max_tokens=1000,
            streaming=job.stream,
            http_client=client,
        )
        agent = create_agent(model, [tool(each, description="A tool.") for each in job.tools])
        return agent.invoke({"messages": [job.prompt]})["messages"][-1].text


PROGRAMS: dict[str, tuple[Callable[[Job], str], Sequence[str]]] = {
    "openai": (openai_sdk, ["openai"]),
    "anthropic": (anthropic_sdk, ["anthropic"]),
    "openai-agents": (openai_agents, ["agents"]),
    "pydantic-ai": (pydantic_ai, ["pydantic_ai", "pydantic_ai.models.openai"]),
    "langchain": (langchain, ["langchain.agents", "langchain_anthropic"]),
}
"""Each library's program, with the modules that it needs."""
