"""`turnfold show`."""

from contextlib import nullcontext, suppress
from pathlib import Path

import click
from attrs import asdict

from turnfold.cli import looking
from turnfold.engine.errors import UsageError
from turnfold.engine.history.jsontext import dump
from turnfold.engine.inspection.timeline import timeline
from turnfold.replay.reading import read_log
from turnfold.replay.report import to_html


@click.command("show")
@looking.store_argument
@looking.session_argument
@looking.at_option
@click.option("-f", "--follow", is_flag=True, help="Wait for more, until Ctrl-C.")
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line, with whole texts.")
@click.option("--html", is_flag=True, help="One self-contained web page.")
@looking.output_option
def show_command(
    store: str,
    session: str,
    at: int | None,
    follow: bool,
    full: bool,
    as_json: bool,
    html: bool,
    output: Path | None,
) -> None:
    """Show a session's turns, tools, drops and retries, with the reason for each decision."""
    if html and (follow or as_json):
        raise UsageError("--html cannot be combined with --follow or --json")
    if output and not html:
        raise UsageError("--output is for --html: redirect other output with >")
    log = read_log(store, session, until=at, follow=follow)
    if html:
        with looking.progress("reading events") as counted:
            page = to_html(counted(log), session)
        looking.write_out(page, output)
        return
    with suppress(KeyboardInterrupt) if follow else nullcontext():
        if as_json:
            for entry in timeline(log):
                click.echo(dump(asdict(entry)))
        else:
            looking.print_timeline(timeline(log), full=full)
