"""Commands that make, check and convert recordings."""

import typer

app = typer.Typer()
