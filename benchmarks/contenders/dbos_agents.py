"""DBOS around openai-agents, by `dbos-openai-agents`. It cannot stream: HTTP, chained."""

import sqlite3
from contextlib import closing

from agents import Agent
from agents.models.openai_responses import OpenAIResponsesModel
from dbos import DBOS, SetWorkflowID
from dbos_openai_agents import DBOSRunner

from benchmarks.contenders.openai_agents import agent_on
from benchmarks.contenders.openai_sdk import client_for
from benchmarks.databases import new_database, time_sessions
from benchmarks.rounds import Round, expect
from benchmarks.script import MODEL, Script

_agents: dict[str, Agent] = {}  # a workflow's arguments are pickled, and an agent cannot be


@DBOS.workflow()
async def _turn(prompt: str, calls: int) -> str:
    run = await DBOSRunner.run(
        _agents["bench"], prompt, max_turns=calls + 1, auto_previous_response_id=True
    )
    return str(run.final_output)


def _url(place: str, kind: str) -> str:
    if kind == "PostgreSQL":
        return place
    # DBOS keeps SQLite's slower default journal, unless the file already has this one.
    with closing(sqlite3.connect(place)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
    return f"sqlite:///{place}"


async def durable_loop(this: Round, calls: int, database: str) -> None:
    """Runs turns of tool calls as workflows, in which each request and each call is a step."""
    script, names = Script(calls), []

    async def turn(name: str) -> str:
        names.append(name)
        with SetWorkflowID(name):
            return await _turn(script.prompt(), calls)

    async with client_for(this, script) as client:
        model = OpenAIResponsesModel(MODEL, client)
        _agents["bench"] = agent_on(model, DBOS.step()(this.tool()))
        with new_database(this, database) as place:
            url = _url(place, database)
            DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False})
            DBOS.launch()
            try:
                await time_sessions(this, script, database, turn)
                stored = await DBOS.list_workflow_steps_async(names[-1])
            finally:
                DBOS.destroy()
    expect("steps stored", len(stored), 2 * calls + 1)
