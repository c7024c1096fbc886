"""What every command has in common."""

import subprocess
import sys
from importlib.metadata import version

import pytest
import typer
from typer.testing import CliRunner

from gazerig.cli import daemon, main


def commands(command, path):
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def test_every_command_and_option_says_what_it_is_for():
    everything = [
        *commands(typer.main.get_command(main.app), "gazerig"),
        *commands(typer.main.get_command(daemon.app), "gazerigd"),
    ]
    assert len(everything) > 60
    summaries = [command.get_short_help_str(63) for path, command in everything if " " in path]
    assert not [summary for summary in summaries if not summary or summary.endswith("...")]
    assert not [
        f"{path} {option.opts[0]}"
        for path, command in everything
        for option in command.params
        if option.param_type_name == "option" and not option.help
    ]


def test_help_loads_nothing_heavy():
    script = """if True:
        import atexit, sys
        atexit.register(lambda: print({"numpy", "zmq", "pydantic", "rich"} & sys.modules.keys()))
        import gazerig.__main__
    """
    printed = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)
    assert "Commands:" in printed and printed.endswith("set()\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--serve --frames eyes", "--frames does nothing with --serve"),
        ("--start --no-compress", "--no-compress does nothing with --start"),
        ("--start --seconds 5", "--seconds does nothing with --start"),
        ("here --data there", "--data does nothing with DIR"),
        ("here --stop", "Give one of"),
    ],
)
def test_record_ignores_no_option(runtime, arguments, cause):
    result = CliRunner().invoke(main.app, ["record", *arguments.split()])
    assert result.exit_code == 2 and cause in result.output


@pytest.mark.parametrize("app", [main.app, daemon.app])
def test_both_commands_tell_the_version(app):
    assert CliRunner().invoke(app, ["--version"]).output == f"gazerig {version('gazerig')}\n"
