"""Our labels as Prometheus names them."""

import pytest

from hermes_units.report.exposition import user_labels


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"job": "1", "le": "2", "__name__": "3"}, {"label_job": "1", "label_le": "2", "label___name__": "3"}),
        ({"a.b": "1", "a_b": "2"}, {"label_a_b": "2", "label_a_b_conflict1": "1"}),
        (
            {"A": "1", "a": "2", "a_conflict1": "3"},
            {"label_a": "2", "label_a_conflict1": "3", "label_a_conflict2": "1"},
        ),
        ({'é"} 1\n': "1"}, {"label_____1_": "1"}),
    ],
)
def test_label_names(given, expected):
    assert user_labels(given) == expected
