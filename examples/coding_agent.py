"""A coding agent with MCP tools, an approval rule and a sub-agent. It survives `kill -9`.

    python examples/coding_agent.py run FOLDER "Fix the typo" --model gpt-5.4 [--url URL]

The same command again goes on where the last one ended. With no arguments, this starts a simulated
provider, kills the agent inside its sub-agent, and runs it again. It needs the `mcp` package.
"""

import subprocess
import sys
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import click

from turnfold import Budget, Session, current_call, mcp_tools, open_session, tool
from turnfold.testing import Call, Request, Say, SimulatedProvider, Step

FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.group(invoke_without_command=True, help=__doc__)
@click.pass_context
def main(context: click.Context) -> None:
    """Runs a command, or else the demonstration."""
    if not context.invoked_subcommand:
        demonstrate()


@main.command()
@click.argument("folder", type=FOLDER)
def serve(folder: Path) -> None:
    """Serve a folder's files over MCP. The agent starts this itself."""
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("files", log_level="CRITICAL")

    def inside(path: str) -> Path:
        if not (file := (folder / path).resolve()).is_relative_to(folder):
            raise ValueError(f"{path} is outside the project")
        return file

    @server.tool()
    def find(pattern: str = "*") -> list[str]:
        """List the files whose names match a pattern."""
        return sorted(str(f.relative_to(folder)) for f in folder.rglob("*") if f.match(pattern))

    @server.tool()
    def read(path: str) -> str:
        """Read a file."""
        return inside(path).read_text(encoding="utf-8")

    @server.tool()
    def write(path: str, text: str, append: bool = False) -> str:
        """Write a file, or add to its end."""
        with inside(path).open("a" if append else "w", encoding="utf-8") as file:
            file.write(text)
        return f"wrote {path}"

    server.run()


@main.command()
@click.argument("folder", type=FOLDER)
@click.argument("task")
@click.option("--model", required=True)
@click.option("--url", help="Any API's. The key comes from that provider's usual variable.")
@click.option("--store", default="coding-agent.db", show_default=True)
def run(folder: Path, task: str, **options: str) -> None:
    """Do a task in a folder."""
    print(anyio.run(work, folder, task, options))


async def work(folder: Path, task: str, options: dict[str, str]) -> str:
    """Returns the agent's answer. Running this again repeats nothing that is done."""
    from mcp import Client, StdioServerParameters

    def overwrites(path: str, append: bool = False) -> bool:
        return not append and (folder / path).exists()

    @tool(idempotent=True)  # so that after a crash it runs again, and finds its session
    async def delegate(task: str) -> str:
        """Hand a self-contained task to an assistant who has the same files."""
        async with open_session(current_call().key, tools=files, **options) as assistant:
            return await finish(assistant, task)

    program = StdioServerParameters(command=sys.executable, args=[__file__, "serve", str(folder)])
    async with Client(program) as client:
        files = await mcp_tools(
            client,
            idempotent=True,
            overrides={"write": {"idempotent": False, "needs_approval": overwrites}},
        )
        async with open_session(
            folder.as_uri(),
            instructions="You are a careful programmer. Delegate side jobs.",
            tools=[*files, delegate],
            budget=Budget(tokens=2_000_000),
            **options,
        ) as session:
            return await finish(session, task)


async def finish(session: Session, task: str) -> str:
    """Sends a task once, however often this is called, and asks the user about calls that wait."""
    key = sha256(task.encode()).hexdigest()
    while (reply := await session.send(task, key=key)).status == "paused":
        for call in reply.pending:
            question = f"Allow {call.name} {call.arguments!a}?"
            if await anyio.to_thread.run_sync(click.confirm, question):
                await session.approve(call.key)
            else:
                await session.deny(call.key, "The user said no.")
    return reply.text


def demonstrate() -> None:
    """Runs the agent twice against a scripted model, which kills the first run."""
    scripts = {
        "Fix the typo.": [
            Call("read", {"path": "hello.py"}),
            Call("write", {"path": "hello.py", "text": "print('Hello')\n"}),
            Call("delegate", {"task": "Note the fix."}),
            Say("Fixed and noted."),
        ],
        "Note the fix.": [
            Call("write", {"path": "CHANGES", "text": "Fixed a typo.\n", "append": True}),
            Call("write", {"path": "CHANGES", "text": "It was in hello.py.\n", "append": True}),
            Say("Noted."),
        ],
    }

    def model(request: Request) -> Step:
        task, done = request.user_texts[0], len(request.results)
        if life == 1 and (task, done) == ("Note the fix.", 1):
            agent.kill()
        return scripts[task][done]

    with SimulatedProvider(model) as provider, TemporaryDirectory() as scratch:
        (project := Path(scratch, "project")).mkdir()
        (project / "hello.py").write_text("print('Helo')\n")
        command = [sys.executable, __file__, "run", str(project), "Fix the typo.", "--model", "any"]
        command += ["--url", provider.url, "--store", f"{scratch}/sessions.db"]
        for life in 1, 2:
            agent = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            print(agent.communicate(b"y\n")[0].decode().strip())
            print(f"run {life} ended with {agent.returncode}")
        for file in sorted(project.iterdir()):
            print(f"{file.name}: {file.read_text()!r}")


if __name__ == "__main__":
    main()
