"""The arguments and options that several commands share."""

from pathlib import Path

import click

from turnfold.engine.dialects import DIALECTS

store = click.argument("store")
session = click.argument("session")
at = click.option(
    "--at", type=click.IntRange(min=1), metavar="EVENT", help="Stop after this event."
)
output = click.option(
    "-o", "--output", type=Path, metavar="FILE", help="Write to FILE, which must be new."
)
dialect = click.option("--dialect", type=click.Choice(tuple(DIALECTS)), help="Default: detected.")
