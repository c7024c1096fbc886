"""Commands that find eyes in pictures and measure the rig."""

import typer

app = typer.Typer()
