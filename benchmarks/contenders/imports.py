"""Programs that are timed from their first line, each run in a new interpreter."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks import agent
from benchmarks.rounds import Round, expect
from benchmarks.script import KEY, MODEL, Script

_FRAME = """
import time
wall, cpu = time.perf_counter(), time.process_time()
def done(text=""):
    taken = time.perf_counter() - wall, time.process_time() - cpu
    import json
    print(json.dumps([*taken, text]))
"""

_PROGRAMS = {
    "session": """
import asyncio, turnfold
async def main():
    async with turnfold.open_session(model=MODEL, api_key=KEY, url=URL + "/responses", store=STORE):
        done()
asyncio.run(main())
""",
    "openai": "import openai\ndone()",
    "agents": "import agents\ndone()",
    "our reply": """
import asyncio, turnfold
from benchmarks.agent import SPARE_TOOLS
async def step(n: int) -> str:
    "Do step n."
async def main():
    async with turnfold.open_session(
        model=MODEL, api_key=KEY, url=URL + "/responses", store=STORE,
        instructions=AGENT["instructions"], tools=[step, *SPARE_TOOLS],
    ) as session:
        done((await session.send(PROMPT)).text)
asyncio.run(main())
""",
    "openai reply": """
import openai
with openai.OpenAI(api_key=KEY, websocket_base_url=URL).responses.connect() as socket:
    socket.response.create(model=MODEL, input=PROMPT, **AGENT)
    done(next(e for e in socket if e.type == "response.completed").response.output_text)
""",
}


def start(this: Round, program: str) -> None:
    """Run one of the programs. The warm-up round has written its libraries' bytecode."""
    script = Script()
    names = {"MODEL": MODEL, "KEY": KEY, "URL": script.url("ws", this.port)}
    names |= {"STORE": str(this.folder), "PROMPT": script.prompt(), "AGENT": agent.FIELDS}
    source = f"globals().update({names!r})\n{_FRAME}\n{_PROGRAMS[program]}"
    printed = subprocess.check_output(
        [sys.executable, "-c", source], cwd=Path(agent.__file__).parents[1]
    )
    this.sample["wall"], this.sample["cpu"], text = json.loads(printed)
    expect("text", text, script.text() if program.endswith("reply") else "")
