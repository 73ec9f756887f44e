import pytest

from evenscore.core.data.schema import Feature


@pytest.mark.parametrize(
    ("feature", "text", "code"),
    [
        (Feature("city", ("Orl\u00e9ans", "Oslo")), " ORLE\u0301ANS ", 0),
        (Feature("grade", ("a", "A")), "A", 1),
        (Feature("grade", ("ab", "Ab")), "AB", None),
        (Feature("branch", ("007", "8")), "7", None),
        (Feature("term", ("36", "60"), "number"), "60.0", 1),
        (Feature("owner", ("false", "true"), "boolean"), "Yes", 1),
    ],
)
def test_a_category_is_found_by_any_spelling_that_can_mean_only_it(feature, text, code):
    assert feature.code(text) == code
