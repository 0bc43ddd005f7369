"""The page that `drift` writes: its verdict, and a chart of how the images look beside the nearest site's."""

from acclimate._output.guard import first_line_matches
from acclimate._report import charts
from acclimate._report.page import templates
from acclimate._result import AppearanceShift

is_drift_page = first_line_matches("<!doctype html><!-- acclimate drift -->")


def render_drift(verdict: str, is_steady: bool, shift: AppearanceShift | None) -> str:
    """One self-contained page, which holds no image."""
    plots = charts.box_plots(shift) if shift else None
    return templates().get_template("drift.html").render(verdict=verdict, is_steady=is_steady, plots=plots)
