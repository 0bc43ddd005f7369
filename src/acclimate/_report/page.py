"""`report.html`: one self-contained page. Its summary changes with each answer, and its evidence only with the run."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from acclimate._report.deployed import Service
from acclimate._report.status import BUTTONS
from acclimate._report.view import View

_START = "<!-- evidence -->"
_END = "<!-- end of evidence -->"
# The evidence before this mark follows the verdict, and the rest follows the summary.
_FOLD = "<!-- fold -->"


@cache
def templates() -> Environment:
    """The Jinja environment, which escapes every value."""
    return Environment(
        loader=PackageLoader("acclimate._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_report(view: View, appendix: str, is_live: bool = False) -> str:
    """The whole page. In the labelling page it `is_live`, and has buttons in the place of commands."""
    opening, _, rest = appendix.rpartition(_FOLD)
    parts = {"opening": Markup(_START + opening + _END), "appendix": Markup(_START + rest + _END)}
    return templates().get_template(view.template).render(view=view, buttons=BUTTONS, is_live=is_live, **parts)


def render_no_run(service: Service) -> str:
    """What the labelling page shows in the place of a report, for a deployment that has no run."""
    return templates().get_template("no_run.html").render(service=service)


def appendix_in(report: str) -> str:
    """The appendix that `render_report` was given, taken back out of its page. Empty if there is none."""
    return _FOLD.join(part.partition(_END)[0] for part in report.split(_START)[1:])
