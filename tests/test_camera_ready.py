"""Tables and figures that go into a two-column paper as they are."""

from uavbench.report.cells import MeasuredCell


def test_an_equal_cost_shows_no_difference_but_an_equal_score_does():
    def text(difference, **more):
        return MeasuredCell(2, 2.46, None, difference=difference, **more).text(with_difference=True)

    assert [text(difference, is_cost=True) for difference in (0.0, -0.004, 0.02)] == [
        "2.46",
        "2.46",
        "2.46 (+0.02)",
    ]
    assert text(0.0) == "2.46 (+0.00)"
