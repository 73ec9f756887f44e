"""The scanner against the general reader, which parses with a JSON library and shares no code with it."""

import json
import random
from types import SimpleNamespace

import numpy as np
import pytest

from evenscore.core.data.schema import Feature, Schema
from evenscore.core.errors import InputError
from evenscore.service.protocols.native import RequestDecoder, request_fields
from evenscore.service.protocols.row_scanner import RowScanner

JOBS = ("a", "1234567", "12345678", "123456789", "école supérieure", "back\\slash\\", 'say "x"', "", "null")
FEATURES = (Feature("income"), Feature("job title", JOBS), Feature("années d'activité"), Feature("i"))
NUMBERS = [
    *["0", "-0", "-0.0", "7", "-12.5", "0.1", "123456789012345", "9007199254740993", "0.30000000000000004"],
    *["1e3", "1E-3", "-2.5e+10", "1.7976931348623157e308", "5e-324", "0.000000000000001", "null"],
]


@pytest.fixture(scope="module")
def decoder():
    return RequestDecoder(SimpleNamespace(schema=Schema(FEATURES, "low"), attributes=()), max_rows=5)


def scanned(body, max_rows=5):
    found = RowScanner(FEATURES, max_rows).scan(body, body.index(b'"rows"') + 6)
    return found and found[0]


def request(income="1", job='"a"', rest=""):
    row = f'{{"income": {income}, "job title": {job}, "années d\'activité": 2, "i": 3}}'
    return f'{{"rows": [{row}]{rest}}}'.encode()


def outcome(read, body):
    try:
        batch = read(body)
    except InputError as error:
        return str(error)
    return batch.rows.values.tobytes(), batch.rows.unseen, batch.ids, batch.groups, batch.warnings


@pytest.mark.parametrize("number", NUMBERS)
def test_a_number_is_read_as_python_reads_it(number):
    np.testing.assert_equal(scanned(request(number))[0, 0], np.float64(json.loads(number)))


def test_decimals_of_every_length_are_rounded_correctly():
    draws = np.random.default_rng(0)
    texts = [f"{draws.normal() * 10.0 ** draws.integers(9):.{draws.integers(12)}f}" for _ in range(3000)]
    rows = b",".join(request(text)[10:-2] for text in texts)
    assert scanned(b'{"rows":[%s]}' % rows, 3000)[:, 0].tolist() == list(map(float, texts))


@pytest.mark.parametrize("as_ascii", [True, False])
@pytest.mark.parametrize("code", [0, 1, 2, 3, 4, 5, 7, 8])
def test_a_category_of_any_length_and_spelling_is_found_in_any_order_of_keys(code, as_ascii):
    row = {"i": 3, "job title": JOBS[code], "années d'activité": None, "income": 1}
    body = json.dumps({"ids": ["x"], "rows": [row]}, ensure_ascii=as_ascii, indent="\t").encode()
    np.testing.assert_array_equal(scanned(body), [[1, code, np.nan, 3]])


def test_each_row_may_order_and_space_its_keys_in_its_own_way():
    draws, cells = random.Random(0), [("income", 1), ("job title", "a"), ("années d'activité", 2), ("i", 3)]
    rows = [
        json.dumps(dict(draws.sample(cells, 4)), separators=(",", draws.choice([":", ": ", " :   "])))
        for _ in range(500)
    ]
    assert scanned(f'{{"rows":[{",".join(rows)}]}}'.encode(), 500).tolist() == [[1, 0, 2, 3]] * 500


@pytest.mark.parametrize(
    "number", ["01", "1.", ".5", "-", "+1", "1e", "1e999", "1.2.3", "--1", "nul", '"1"', ""]
)
def test_what_is_not_a_plain_json_number_is_declined(number):
    assert scanned(request(number)) is None


@pytest.mark.parametrize(
    "body",
    [
        request(rest=', "rows": 0'),
        request(rest=', "rows": []'),
        request(rest="5"),
        request(job='"ab"'),
        request(job='"say \\"x\\""'),
        request(job='"a", "i": 4'),
        request().replace(b'"income"', b'"i"'),
        b'{"rows": [%s, %s]}' % (request()[10:-2], request()[10:-2].replace(b'"income"', b'"i"')),
        b'{"groups": [%s], "rows": 1}' % request(),
        b'{"ids": ["rows"], %s' % request()[1:],
        b'{"rows": [%s]}' % b",".join([request()[10:-2]] * 6),
    ],
)
def test_an_odd_request_gets_the_general_readers_answer(decoder, body):
    assert outcome(decoder.decode, body) == outcome(lambda body: decoder.read(request_fields(body)), body)


@pytest.mark.parametrize(
    "body",
    [
        request("-9"),
        request("-9.0"),
        request("1.5"),
        request("null"),
        request(job='"null"'),
        request(job="null"),
    ],
)
@pytest.mark.parametrize(
    "first",
    [
        (Feature("income", missing=("-9",)), Feature("job title", JOBS, missing=("null",))),
        (Feature("income", missing=("-9",)).typed(whole=True), FEATURES[1].typed(loose=False)),
        (Feature("income", missing=("-9",)).typed(required=True), FEATURES[1].typed(required=True)),
    ],
)
def test_missing_codes_and_a_models_demands_hold_as_in_the_general_reader(first, body):
    decoder = RequestDecoder(SimpleNamespace(schema=Schema(first + FEATURES[2:], "low"), attributes=()))
    assert outcome(decoder.decode, body) == outcome(lambda body: decoder.read(request_fields(body)), body)


def test_cut_and_mistyped_requests_get_the_general_readers_answer(decoder):
    draws, alphabet = random.Random(0), b'0123456789.eE-+,:"{}[] \n\\nula\x00\xc3'
    bodies = [request(rest=', "ids": [7]')[:size] for size in range(100)]
    for _ in range(6000):
        rows = [request(draws.choice(NUMBERS), json.dumps(draws.choice(JOBS)))[10:-2] for _ in range(2)]
        body = bytearray(b'{"rows":[%s],"groups":["f",null]}' % b",".join(rows))
        at = draws.randrange(len(body))
        body[at : at + draws.randrange(2)] = bytes(draws.choices(alphabet, k=draws.randrange(2)))
        bodies.append(bytes(body))
    fast = [outcome(decoder.decode, body) for body in bodies]
    assert fast == [outcome(lambda body: decoder.read(request_fields(body)), body) for body in bodies]
    assert 1000 < sum(isinstance(one, str) for one in fast) < 5000
