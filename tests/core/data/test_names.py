from evenscore.core.data.names import find_value


def test_an_option_finds_its_value_however_it_is_typed():
    assert find_value(True, ["0", "1"]) == "1"
    assert find_value("white ", ["Black", "White"]) == "White"
    assert find_value("a", ["A", "a"]) == "a"
    assert find_value("c", ["a", "b"]) is None
