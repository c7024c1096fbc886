"""The `gazerigd` commands."""

import typer

app = typer.Typer()
