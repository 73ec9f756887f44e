import pytest

from evenscore import InputError
from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.tables import as_table

PEOPLE = as_table({"Age": [18, 39.9, 40, 61, 62, None], "sex": list("mfmfmf")})


def groups_of(**options):
    return read_groups(PEOPLE, GroupSpec.of(**{"bands": {"age": [40, 62]}} | options))


def test_a_band_holds_its_lower_edge_and_a_missing_number_is_in_none():
    groups = groups_of()
    assert groups.attributes[0].values == ("under 40", "40 to under 62", "62 and over")
    assert groups.members.tolist() == [2, 2, 1]


@pytest.mark.parametrize(
    ("options", "references"),
    [
        ({"reference": 45}, ["40 to under 62"]),
        ({"group": "AGE", "reference": "62 and over"}, ["62 and over"]),
        ({"group": "sex", "reference": "m"}, ["m", "under 40"]),
        ({"group": ["age", "sex"], "reference": [70, "f"]}, ["62 and over", "f"]),
    ],
)
def test_the_reference_is_the_lowest_band_unless_another_is_named(options, references):
    assert [attribute.reference for attribute in groups_of(**options).attributes] == references


def test_a_number_in_a_request_finds_its_band():
    assert list(map(groups_of().attributes[0].find, ["40", "39.5", "62 and over", "nan", "old"])) == [
        1,
        0,
        2,
        None,
        None,
    ]


@pytest.mark.parametrize("bands", [{"age": [62, 40]}, {"age": []}, "age=40", {"age": ["old"]}])
def test_edges_must_be_rising_numbers(bands):
    with pytest.raises(InputError, match="`bands`"):
        groups_of(bands=bands)
