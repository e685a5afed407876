"""The `turnfold` command."""

from importlib import import_module

import click

from turnfold.engine.errors import TurnfoldError

# A command's module is imported only when it runs, so each starts quickly.
_MODULES = {
    "demo": "demo",
    "run": "run.command",
    "check": "transcripts",
    "repair": "transcripts",
    "ls": "sessions",
    "show": "show",
    "replay": "replay",
    "verify": "replay",
    "fork": "sessions",
    "export": "sessions",
    "import": "sessions",
    "prune": "prune",
    "serve": "serve",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"{__name__}.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        summary = (command.help or "").partition("\n\n")[0]
        command.short_help = " ".join(summary.split())  # whole, where click would cut it off
        return command

    def invoke(self, ctx: click.Context) -> object:
        from turnfold.cli.terminal import printable

        try:
            return super().invoke(ctx)
        except TurnfoldError as error:
            click.echo(f"turnfold: {printable(str(error))}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands)
@click.version_option(package_name="turnfold")
def main() -> None:
    """Run, inspect and repair LLM conversations that are kept as event logs."""
