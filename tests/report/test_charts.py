import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acclimate._report import charts


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 100], [0, 20, 40, 60, 80, 100]),
        ([-0.43, 0.9], [-0.5, 0, 0.5, 1]),
        ([0.31, 0.33], [0.31, 0.315, 0.32, 0.325, 0.33]),
    ],
)
def test_ticks_are_round(values, expected):
    assert charts.ticks(values) == pytest.approx(expected)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=6))
def test_every_loss_is_drawn_inside_its_chart(losses):
    chart = charts.loss_curves([{"pseudo_label": loss} for loss in losses])
    assert 2 <= len(chart.y_ticks) <= 7
    assert all(tick == int(tick) for tick in chart.x_ticks)
    assert all(0 <= place <= 100 for point in chart.series[0].points for place in point)


def test_a_higher_recall_is_drawn_higher_and_the_threshold_at_its_rate():
    chart = charts.trade_curve([0.01, 0.05, 0.1], [0.25, 0.5, 1], chosen=0.05)
    assert chart.x_ticks == [0, 20, 40, 60, 80, 100]
    assert chart.marked == 50
    assert chart.series[0].points == [(10, 75), (50, 50), (100, 0)]


def test_a_class_keeps_its_own_colour_in_each_panel_of_the_map():
    names, points = [f"class {number}" for number in range(65)], np.zeros((65, 2))
    drawn = charts.feature_map(points, {"before": np.arange(65), "after": np.full(65, 40)}, names)
    colours, (after,) = {series.name: series.colour for series in drawn.panels["before"]}, drawn.panels["after"]
    assert len(set(colours.values())) == 65
    assert after.colour == colours["class 40"]
    assert len(after.points) == 65
