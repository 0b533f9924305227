"""The commands for AMD's AI Engines."""

import click


@click.group()
def aie() -> None:
    """Set up and read event trace on AMD's AI Engines."""
