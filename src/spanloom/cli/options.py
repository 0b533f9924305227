"""Options that several commands share."""

import click

format_option = click.option(
    "--format",
    "style",
    type=click.Choice(["table", "json", "csv"], case_sensitive=False),
    default="table",
    show_default=True,
    help="How to print the result.",
)
trace_argument = click.argument("trace", type=click.Path(readable=False, allow_dash=True))
