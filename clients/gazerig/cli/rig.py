"""Commands that talk to the running rig."""

import typer

app = typer.Typer()
