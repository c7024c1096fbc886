"""`gazerig acuity`: the infant test's classifier, gamma tables and results."""

import typer

app = typer.Typer(
    help="The infant acuity test: its classifier, gamma tables and results.", no_args_is_help=True
)
