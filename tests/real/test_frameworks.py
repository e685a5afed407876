"""openai-agents with a real model, through the embed client."""

import asyncio

import pytest

from support.embedding import needs
from turnfold import embed, replay
from turnfold.engine import events


@pytest.mark.skips_on("ollama", "litellm", "llama.cpp-anthropic", reason="one server is enough")
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_second_run_gets_the_same_answer_with_no_request(host, stream):
    needs("agents")
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    ran = []

    @agents.function_tool
    @embed.once
    def count(fruit: str) -> int:
        """Count the fruit in the bowl."""
        ran.append(fruit)
        return 7

    async def program():
        url = host.options(40)["url"].partition("/v1")[0] + "/v1"
        api = AsyncOpenAI(base_url=url, api_key="none", http_client=embed.AsyncClient())
        by_route = {
            "chat": agents.OpenAIChatCompletionsModel,
            "responses": agents.OpenAIResponsesModel,
        }
        settings = agents.ModelSettings(temperature=0, max_tokens=40)
        model = by_route[host.route]("smol", api)
        agent = agents.Agent("counter", model=model, tools=[count], model_settings=settings)
        async with api, embed.run("r", store=host.store):
            if not stream:
                return (await agents.Runner.run(agent, "Count the pears.")).final_output
            result = agents.Runner.run_streamed(agent, "Count the pears.")
            async for _ in result.stream_events():
                pass
            return result.final_output

    first, second = asyncio.run(program()), asyncio.run(program())
    assert "7" in first
    assert (second, ran) == (first, ["pears"])
    assert [*map(type, replay.read_log(host.store, "r"))].count(events.RequestSent) == 2
