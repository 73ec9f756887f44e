import numpy as np
import pytest

from evenscore.core.data.group_spec import GroupSpec, find_attributes, read_groups
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError


def read(columns, **options):
    return read_groups(as_table(columns), GroupSpec.of(**options))


def test_spellings_that_differ_in_case_or_spaces_are_one_group():
    groups = read({"sex": ["Male", " male", "MALE ", "Male", "Female"]}, group="sex", reference="male")
    assert groups.attributes[0].values == ("Female", "Male")
    assert groups.attributes[0].reference == "Male"
    assert groups.members.tolist() == [1, 4]


@pytest.mark.parametrize(("values", "reference"), [([0.0, 1.0], 1), ([0, 1], "1.0"), ([False, True], True)])
def test_a_reference_matches_a_number_or_a_boolean_however_it_is_typed(values, reference):
    groups = read({"g": values}, group="g", reference=reference)
    assert groups.weights(groups.comparisons[0])[0].tolist() == [0, 1]


def test_an_attribute_finds_its_values_and_no_others():
    attribute = read({"g": ["a", "b"]}, group="g", reference="a").attributes[0]
    assert [attribute.find(text) for text in (" B", "a", "c")] == [1, 0, None]


def test_empty_cells_and_words_for_missing_are_in_no_group():
    groups = read({"g": ["a", "b", None, " ", "n/a"]}, group="g", reference="a")
    assert groups.membership.any(axis=1).tolist() == [True, True, False, False, False]


def test_na_may_be_a_group_or_none():
    with pytest.raises(InputError, match="spell it out"):
        read({"g": ["EU", "NA"]}, group="g", reference="EU")


def test_intersections_cross_every_attribute_against_the_crossed_references():
    columns = {"sex": ["f", "m", "f", "m", None], "age": ["old", "old", "young", "young", "old"]}
    groups = read(columns, group=["sex", "age"], reference={"age": "old", "sex": "m"}, intersections=True)
    crossed = {each.group: groups.weights(each) for each in groups.comparisons if each.reference == "m × old"}
    assert {name: weights[1].argmax() for name, weights in crossed.items()} == {
        "f × old": 0,
        "f × young": 2,
        "m × young": 3,
    }
    assert crossed["f × old"][0].tolist() == [0, 1, 0, 0, 0]
    assert groups.members[2:4].tolist() == [3, 2]


def test_probabilities_and_sample_weights_multiply():
    columns = {"white": [0.8, 0.25, None], "black": [0.2, 0.5, 1], "w": [1, 4, 1]}
    groups = read(columns, group_probabilities=["white", "black"], reference="white", weight="w")
    assert groups.membership.tolist() == [[0.8, 0.2], [1, 2], [0, 0]]
    assert groups.members == pytest.approx([1.05, 0.7])


def test_one_column_of_probabilities_is_compared_with_its_complement():
    groups = read({"p": [0.25, 1]}, group_probabilities="p", reference="not p")
    assert [weights.tolist() for weights in groups.weights(groups.comparisons[0])] == [[0.75, 0], [0.25, 1]]


def test_neither_small_probabilities_nor_one_heavy_row_make_a_group_sufficient():
    plain = {"g": ["a", "b"] * 100, "w": [1.0] * 199 + [1000], "p": [0.01] * 200}
    assert read(plain, group="g", reference="a").sufficient
    assert not read(plain, group="g", reference="a", min_group_size=101).sufficient
    assert not read(plain, group="g", reference="a", weight="w").sufficient
    assert not read(plain, group_probabilities="p", reference="p").sufficient


def test_a_part_of_a_table_keeps_the_whole_s_columns():
    spec = GroupSpec.of(group="g", reference="a")
    attributes = find_attributes(as_table({"g": ["a", "b", "c"]}), spec)
    assert read_groups(as_table({"g": ["C", "z"]}), spec, attributes).membership.tolist() == [
        [0, 0, 1],
        [0, 0, 0],
    ]


COLUMNS = {
    "sex": ["f", "m"] * 150,
    "same": ["x"] * 300,
    "blank": [None] * 299 + [""],
    "p": np.linspace(0, 1, 300),
    "q": np.linspace(0, 1, 300),
    "percent": np.linspace(0, 100, 300),
    "id": np.arange(300),
    "state": np.arange(300) % 50,
    "w": [1.0] * 299 + [-2],
    "gappy": [None] + [1.0] * 299,
}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "`group` COL"),
        ({"group": "gender", "reference": "m"}, "no column 'gender' for `group`"),
        ({"group": "sex", "reference": "man"}, "'man' is not a group of 'sex'. Its groups are 'f', 'm'"),
        ({"group": "sex"}, "`reference` needs one group"),
        ({"group": ["sex", "state"], "reference": "m"}, "for each of 'sex', 'state'"),
        ({"group": ["sex", "Sex"], "reference": ["m", "m"]}, "'sex' twice"),
        ({"group": "same", "reference": "x"}, "only one group, 'x'"),
        ({"group": "blank", "reference": "x"}, "no values"),
        ({"group": "p", "reference": 0}, "holds probabilities, not groups. Give it as `group_probabilities`"),
        ({"group": "id", "reference": 0}, "300 different values, and the limit is 100"),
        ({"group": ["sex", "state"], "reference": ["m", 0], "intersections": True}, "make 152 groups"),
        ({"group": "sex", "reference": "m", "intersections": True}, "two protected attributes"),
        ({"group": "sex", "reference": "m", "min_group_size": 0}, "2 or more"),
        ({"group": "sex", "reference": "m", "weight": "w"}, "'w' is -2 in row 300"),
        ({"group": "sex", "reference": "m", "weight": "gappy"}, "'gappy' is empty in row 1"),
        ({"group_probabilities": "percent", "reference": "percent"}, "divide percentages by 100"),
        ({"group_probabilities": ["p", "q"], "reference": "p"}, "sum to 1.0"),
        ({"group_probabilities": ["p", "q"], "reference": "white"}, "Its groups are 'p', 'q'"),
    ],
)
def test_bad_groups_are_refused_with_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        read(COLUMNS, **options)
