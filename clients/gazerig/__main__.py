"""`python -m gazerig` is the `gazerig` command."""

from gazerig.cli.main import gazerig

gazerig()
