"""The commands. Each is one function, which calls the public function of the same name and prints its result.

A command's docstring is its help.
"""

from typing import Annotated

from typer import Exit, Option, Typer

import acclimate
from acclimate._cli.commands import adapting, deploying, exchange, research, serving
from acclimate._cli.printing import show

app = Typer(
    help="Adapt an image classifier to a new camera, site or style, from unlabelled images.",
    epilog="Start with `acclimate demo`. `acclimate COMMAND --help` explains a command and its options.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for group in (adapting, serving, deploying, exchange, research):
    app.add_typer(group.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        show(f"acclimate {acclimate.__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    pass
