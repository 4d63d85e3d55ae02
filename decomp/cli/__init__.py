"""The `decomp` command. Each subcommand is the function of its name, in the module of its name."""

import importlib
import io
import os
import sys
import warnings
from typing import Any

import click

from decomp import DecompError, __version__
from shape_infer.errors import did_you_mean

COMMANDS = ("demo", "lower", "grad", "run", "verify", "show", "ops", "needs", "explain", "kernel")
#: The shell's convention: 128 plus the number of SIGINT.
INTERRUPTED = 130


class Commands(click.Group):
    """Imports a command when it is asked for, and shows a user's mistake as a message, not a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"There is no command {args[0]}.{did_you_mean(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be in a script that the terminal's encoding lacks
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
                return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except (DecompError, OSError, MemoryError) as error:
            if isinstance(error, BrokenPipeError) or os.environ.get("DECOMP_TRACEBACK"):
                raise
            raise click.ClickException(str(error) or "There is not enough memory.") from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, "-V", "--version", message="decomp %(version)s")
def main() -> None:
    """Decompose gradient ops into primitives with dynamic sizes; run, verify and export the result.

    \b
    Examples:
      decomp demo
      decomp lower model.py:build --backward -o step.onnx --verify
      decomp grad model.onnx -o step.dg
      decomp show step.dg -o step.svg

    The exit status is 0 for success, 1 for bad input or a failed check, and 2 for a wrong command line.
    Set DECOMP_TRACEBACK=1 to see where an error was raised.
    """
