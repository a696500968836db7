"""The `affinfer` command. Numerical imports wait inside each command, so that `--help` is instant."""

from affinfer.cli.app import main

__all__ = ["main"]
