"""The commands. Each is one function, which calls the public function of the same name and prints its result.

A command's docstring and its options' help are the reference for users. `help_layout.py` lists it under a heading.
"""

from typing import Annotated

from typer import Exit, Option, Typer

import acclimate
from acclimate._cli.commands import adapting, deploying, exchange, research, serving
from acclimate._cli.help_layout import HeadedGroup
from acclimate._cli.printing import show

_HELP = """Adapt an image classifier to a new camera, site or style, from unlabelled images.

`adapt` makes a better model, and you `confirm` that with a few labels. `deploy` puts it into service, `update` keeps it
accurate each night, and `serve` answers requests with it.
"""
_EPILOG = """`acclimate COMMAND --help` explains a command and its options.

Results go to standard output, and progress and notices to standard error. A mistake in the input exits with 2, and a
run that diverges or runs out of memory with 1. `confirm`, `update` and `drift` also give their result as an exit
status.

In a container, a command starts no more threads than its CPU quota has cores, unless you set OMP_NUM_THREADS.
"""

app = Typer(
    cls=HeadedGroup,
    help=_HELP,
    epilog=_EPILOG,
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
