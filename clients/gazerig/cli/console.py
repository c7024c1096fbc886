"""`gazerig console`: the operator's page."""

import typer

app = typer.Typer()
