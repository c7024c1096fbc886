"""Commands that run gaze models."""

import typer

app = typer.Typer()
