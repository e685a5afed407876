"""`turnfold serve` runs the simulated provider for clients in other processes."""

import runpy
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from turnfold import testing
from turnfold.engine.errors import UsageError
from turnfold.testing.dialects import APIS


def _point(text: str) -> Any:
    return int(text) if text.isdecimal() else text


# For each --fault NAME[:DETAIL], the function that builds the fault, and the default DETAIL.
_FAULTS: dict[str, tuple[Callable[[Any], testing.Fault | None], str]] = {
    "none": (lambda _: None, ""),
    "drop": (lambda at: testing.Drop(_point(at)), "text"),
    "close": (lambda code: testing.Drop("text", code=int(code)), "1000"),
    "stall": (lambda at: testing.Stall(_point(at)), "text"),
    "dead": (lambda at: testing.DeadPeer(_point(at)), "text"),
    "error": (testing.Error, "server_error"),
    "failed": (testing.Failed, "server_error"),
    "junk": (testing.Junk, "malformed"),
    "forget": (testing.ForgetParent, "nested"),
    "age": (lambda _: testing.AgeLimit(), ""),
}


def _fault(text: str) -> testing.Fault | None:
    name, _, detail = text.partition(":")
    if name not in _FAULTS:
        raise UsageError(f"--fault {text}: choose from {', '.join(_FAULTS)}")
    make, default = _FAULTS[name]
    try:
        return make(detail or default)
    except ValueError as error:
        raise UsageError(f"--fault {text}: {error}") from None


def _load(path: Path) -> dict[str, Any]:
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise UsageError(f"{path} failed to load: {type(error).__name__}: {error}") from None
    if "script" not in names:
        raise UsageError(f"{path} must define `script`: a list of steps, or a function")
    return names


@click.command("serve")
@click.argument(
    "script", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: any free port.")
@click.option("--api-key", help="Require this key.")
@click.option("--pace", type=click.FloatRange(0), default=0.0, help="Seconds before each frame.")
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="NAME[:DETAIL]",
    help="A fault for the next request; repeat for later ones. One of none, drop[:POINT],"
    " close[:CODE], stall[:POINT], dead[:POINT], error[:CODE], failed[:CODE], junk[:KIND],"
    " forget, age.",
)
@click.option(
    "--refuse-websocket",
    type=click.IntRange(300, 599),
    metavar="STATUS",
    help="Refuse every WebSocket handshake with this status.",
)
def serve_command(
    script: Path | None,
    port: int,
    api_key: str | None,
    pace: float,
    faults: tuple[str, ...],
    refuse_websocket: int | None,
) -> None:
    """Serve a simulated provider on loopback.

    SCRIPT is a Python file that defines `script`, and optionally `faults` and `handshakes`.
    Without one, the provider calls the first tool on offer once in each turn and echoes the user.
    """
    names: dict[str, Any] = _load(script) if script else {"script": testing.echo}
    refusals = [testing.Refuse(refuse_websocket, always=True)] if refuse_websocket else None
    provider = testing.SimulatedProvider(
        names["script"],
        faults=names.get("faults", ()),
        handshakes=refusals or names.get("handshakes", ()),
        api_key=api_key,
        port=port,
        pace=pace,
    )
    provider.inject(*map(_fault, faults))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), provider:
        click.echo(f"websocket  {provider.url}")
        for dialect in APIS:
            click.echo(f"{dialect:<9}  {provider.url_for(dialect)}")
        click.echo("Press Ctrl-C to stop.", err=True)
        while True:
            time.sleep(3600)
