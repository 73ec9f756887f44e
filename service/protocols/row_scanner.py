"""Reading plain JSON rows straight into a matrix, with no Python object for any cell.

Making those objects costs more than scoring the rows. The scanner takes only rows with exactly the bundle's
names and categories, and declines all else, so every refusal and warning comes from the general reader.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Indices, Matrix
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError
from evenscore.core.jit import compiled

from .binding import Binder

_NAMES = 1  # The trie's root for keys. That for a column's categories is 2 + the column, and 0 is no node.
_MIX = 0x5851F42D4C957F2D
_SPACES = sum(1 << byte for byte in b" \t\r\n")
_PADDING = bytes(8)
_DIGITS = 15  # So many fit in a float exactly, and dividing by a power of ten then rounds correctly.

_decode_numbers = msgspec.json.Decoder(list[float]).decode


class RowScanner:
    """Safe to call from several threads."""

    def __init__(self, features: Sequence[Feature], max_rows: int) -> None:
        self._width, self._max_rows = len(features), max_rows
        self._shortest_row = sum(len(feature.name) + 5 for feature in features) + 1
        texts = {_NAMES: [feature.name for feature in features]}
        texts |= {2 + column: list(feature.categories or ()) for column, feature in enumerate(features)}
        is_text = np.array([feature.categories is not None for feature in features])
        self._scan = partial(_scan, _trie(texts), is_text)

    @staticmethod
    def suits(features: Sequence[Feature]) -> bool:
        return all(feature.categories is None or _is_plain_text(feature) for feature in features)

    def scan(self, body: bytes, start: int) -> tuple[Matrix, int] | None:
        """Read the list of rows that follows a key's closing quote. Give them and where they end, or None."""
        padded, size = body + _PADDING, len(body)
        capacity = min(self._max_rows, size // self._shortest_row)
        values = np.empty((capacity, self._width))
        hard_text, found = np.empty(size + 1, np.uint8), np.empty(3 + values.size, np.intp)
        words = np.ndarray(size + 1, "<u8", padded, 0, (1,))  # The eight bytes from each position on.
        self._scan(np.frombuffer(padded, np.uint8), words, start, values, hard_text, found)
        count, end, hard_size = found[:3].tolist()
        if not count:
            return None
        if hard_size:
            try:
                numbers = _decode_numbers(b"[%s]" % hard_text[: hard_size - 1].tobytes())
            except msgspec.DecodeError:
                return None
            values.put(found[3 : 3 + len(numbers)], numbers)
        values.resize((count, self._width), refcheck=False)  # Gives back the rest, with no copy.
        return values, end


def _is_plain_text(feature: Feature) -> bool:
    """Say whether each category is text that binds to its own position, and so is no code for missing."""
    if feature.category_type == "text" and feature.categories:
        with suppress(InputError):
            codes = Binder([feature]).flat(feature.categories).values[:, 0]
            return np.array_equal(codes, np.arange(len(codes)))
    return False


def _trie(texts: dict[int, list[str]]) -> NDArray[np.uint64]:
    """Make a hash table from a node and eight bytes to the next node or, at the closing quote, a position."""
    steps: dict[tuple[int, int], int] = {}
    for root, known in texts.items():
        for position, text in enumerate(known):
            for as_ascii in (True, False) if '"' not in text else ():
                spelling, node = json.dumps(text, ensure_ascii=as_ascii).encode()[1:], root
                *inner, last = (spelling[at : at + 8] for at in range(0, len(spelling), 8))
                for word in inner:
                    node = steps.setdefault(
                        (node, int.from_bytes(word, "little")), 2 + len(texts) + len(steps)
                    )
                steps[node, int.from_bytes(last, "little")] = position
    table = np.zeros((4 << len(steps).bit_length(), 3), np.uint64)
    for (node, number), outcome in steps.items():
        slot = ((number + node) * _MIX % 2**64 >> 40) % len(table)
        while table[slot, 0]:
            slot = (slot + 1) % len(table)
        table[slot] = node, number, outcome
    return table


@compiled
def _scan(
    trie: NDArray[np.uint64],
    is_text: NDArray[np.bool_],
    text: NDArray[np.uint8],
    words: NDArray[np.uint64],
    at: int,
    values: Matrix,
    hard_text: NDArray[np.uint8],
    found: Indices,
) -> None:
    """Fill ``values``, and ``found`` with the row count (0 to decline), their end and ``hard_text``'s size.

    A number that is not a short decimal is copied to ``hard_text``, and its cell is added to ``found``.
    ``text`` ends in zeros, which nothing accepts, so no read passes them.
    """
    one, ones, last_slot = np.uint64(1), np.uint64(0x0101010101010101), np.uint64(len(trie) - 1)

    def is_digit(byte: int) -> bool:
        return (byte >= 48) & (byte <= 57)

    def after_spaces(at: int) -> int:
        while _SPACES >> min(text[np.uint64(at)], 63) & 1:
            at += 1
        return at

    def look_up(root: int, at: int) -> tuple[int, int]:
        """Follow a string from just inside its quote. Give its position or −1, and where it ends."""
        node = np.uint64(root)
        while True:
            word = words[np.uint64(at)]
            unlike = word ^ ones * np.uint64(34)
            quotes = (unlike - ones) & ~unlike & ones << np.uint64(7)
            kept = quotes ^ quotes - one  # The bytes up to the first quote, or else all.
            word &= kept
            slot = (word + node) * np.uint64(_MIX) >> np.uint64(40) & last_slot
            while trie[slot, 0] != node or trie[slot, 1] != word:
                if not trie[slot, 0]:
                    return -1, at
                slot = slot + one & last_slot
            node = trie[slot, 2]
            if quotes:
                return np.int64(node), at + np.int64((kept & ones) * ones >> np.uint64(56))  # type: ignore[return-value]
            at += 8

    def repeats(at: int, earlier: int, size: int) -> bool:
        """Say whether the text is the same at two places, for one byte or more."""
        while size > 8 and words[np.uint64(at)] == words[np.uint64(earlier)]:
            at, earlier, size = at + 8, earlier + 8, size - 8
        unlike = words[np.uint64(at)] ^ words[np.uint64(earlier)]
        return size <= 8 and not unlike << np.uint64(64 - 8 * size)

    found[0], width, hard_size, hard_count = 0, values.shape[1], 0, 0
    keys = np.empty((width, 3), np.intp)  # The last key in each place of a row: its start, size and column.
    at = after_spaces(at)
    if text[at] != ord(":"):
        return
    at = after_spaces(at + 1)
    if text[at] != ord("["):
        return
    for row in range(len(values)):
        at = after_spaces(at + 1)
        if text[at] != ord("{"):
            return
        for column in range(width):
            values[row, column] = np.inf  # Marks a cell that has not been given.
        for cell in range(width):
            start = at + 1
            if not (row and repeats(start, keys[cell, 0], keys[cell, 1])):  # Rows are mostly spelt alike.
                at = after_spaces(start)
                if text[at] != ord('"'):
                    return
                column, at = look_up(_NAMES, at + 1)
                at = after_spaces(at)
                if column < 0 or text[at] != ord(":"):
                    return
                keys[cell, 0], keys[cell, 1], keys[cell, 2] = start, after_spaces(at + 1) - start, column
            column, at = keys[cell, 2], after_spaces(start + keys[cell, 1])
            if values[row, column] != np.inf:
                return
            if words[at] & np.uint64(0xFFFFFFFF) == 0x6C6C756E:  # null
                value, at = np.nan, at + 4
            elif is_text[column]:
                if text[at] != ord('"'):
                    return
                code, at = look_up(2 + column, at + 1)
                if code < 0:
                    return
                value = float(code)
            else:
                start, is_negative = at, text[at] == ord("-")
                at += is_negative
                first, point, whole, scale = at, -1, 0.0, 1.0
                while True:
                    byte = text[np.uint64(at)]
                    if is_digit(byte):
                        whole, scale = whole * 10 + (byte - 48), scale * (10 if point >= 0 else 1)
                    elif byte == ord(".") and point < 0:
                        point = at
                    else:
                        break
                    at += 1
                value = (-whole if is_negative else whole) / scale
                leading = (at if point < 0 else point) - first
                is_malformed = leading == 0 or point == at - 1 or (leading > 1 and text[first] == 48)
                if (
                    is_malformed
                    or at - first > _DIGITS
                    or byte | 32 == ord("e")
                    or (is_negative and not whole)
                ):
                    while (
                        is_digit(text[at]) or text[at] == 43 or text[at] == 45 or text[at] | 32 == 101
                    ):  # + - e E
                        at += 1
                    if at == start:
                        return
                    for place in range(start, at):
                        hard_text[hard_size + place - start] = text[place]
                    hard_size += at - start + 1
                    hard_text[hard_size - 1] = ord(",")
                    found[3 + hard_count] = row * width + column
                    value, hard_count = 0.0, hard_count + 1
            values[row, column] = value
            at = after_spaces(at)
            if text[at] != (ord(",") if cell < width - 1 else ord("}")):
                return
        at = after_spaces(at + 1)
        if text[at] == ord("]"):
            found[0], found[1], found[2] = row + 1, at + 1, hard_size
        if text[at] != ord(","):
            return
