"""Commands that drive the screens."""

import typer

app = typer.Typer()
