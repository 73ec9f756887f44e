"""Matching the names and values that people type: headers, groups and labels."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Sized

from evenscore.core.errors import InputError, listing

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "#na", "<na>", "nan", "null", "\\n"})
"""How databases, spreadsheets, R and pandas spell a missing value, as ``fold_value`` gives it."""

PANDAS_MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"}
    | {sign + word for sign in ("", "-") for word in ("NaN", "nan", "1.#IND", "1.#QNAN")}
)
"""The cells that ``pandas.read_csv`` takes for missing values, letter for letter."""

TRUTH_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

# The bases that US credit and housing law prohibit. Age alone is also that of accounts, cars and houses.
_PERSON = "applicant|borrower|customer|client|candidate|employee|driver|person|policyholder|insured|driv"
_PROTECTED_NAME = re.compile(
    r"\b(sex|gender|female|male|race|ethnic\w*|skin colou?r|religio\w+|disab\w+|handicap\w*|pregnan\w+"
    r"|national origin|nationality|citizenship|(native|birth) country|country of (birth|origin)"
    r"|marital\w*|married|marriage|divorced|widowed|familial status|sexual orientation"
    r"|public assistance|welfare|dob|birth ?(date|year)|(date|year) of birth|days birth"
    rf"|({_PERSON}) age|age (of )?({_PERSON}))\b|^age\b(?! of)"
)
_UNKNOWN_GROUP = re.compile(
    r"\b(unknown|unsure|declin|refus|withh[eo]ld|opt(ed)?.out|left (blank|empty)|free form text only"
    r"|no (answer|response|reply|data|info|comment|selection|entry|value)"
    r"|(prefer|rather|cho+se|wish|elect)\w* not|did(n.t| not) (say|identify|select|choose))"
    r"|(\bun|\bnon.?|\bnot |n.t )(disclos|specif|provid|stated|report|answer|respon|availab|applicab|collect"
    r"|record|given|identified|indicat|determin|declar|defin|wish|want|know|sure|self|ask|enter|select|suppl)"
    r"|^\W*(missing|blank|empty|unk|tbd|n\.a|(please )?(select|choose)( one)?)\W*$|^[-–—?.*]+$"
)


def tidy(text: str) -> str:
    """Remove the spaces around a text, and join accents to their letters."""
    return unicodedata.normalize("NFC", text.strip())


def fold_value(text: str) -> str:
    """Reduce a value to what is left when case, stray spaces and the encoding of accents are ignored."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fold_name(name: str) -> str:
    """Reduce a header likewise. LightGBM stores ``loan amount`` as ``loan_amount``, so these are alike."""
    return fold_value(name).replace(" ", "_")


def is_named_like_protected(name: str) -> bool:
    """Say whether a header, such as ``applicant_race``, seems to be that of a protected attribute."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return bool(_PROTECTED_NAME.search(" ".join(words).lower()))


def unknown_groups(values: Collection[str]) -> list[str]:
    """Pick the values of a protected column, such as ``Declined``, that say that the group is not known."""
    is_sex = {"m", "f"} <= set(map(fold_value, values))
    return [
        value for value in values if _UNKNOWN_GROUP.search(fold_value(value)) or (is_sex and value in "Uu")
    ]


def several(value: object) -> tuple[str, ...]:
    """Take a keyword that holds one name or value, or several, or None."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(map(str, value))
    return () if value is None else (str(value),)


def column_name(name: object, *, role: str) -> str | None:
    """Check a Python keyword that names a column, where people are apt to pass the column itself."""
    if isinstance(name, Sized) and not isinstance(name, str):
        raise InputError(f"{role} is the name of a column. Add the values to the data, and give that name.")
    return None if name is None else str(name)


def find_name(name: str, headers: Iterable[str]) -> str | None:
    """Return the header that a name refers to, if there is one.

    Case settles a tie, but an underscore does not: a model's ``a_b`` may have been trained as ``a b``.
    """
    folded = fold_name(name)
    matches = [header for header in headers if fold_name(header) == folded]
    if len(matches) > 1:
        matches = [
            header for header in matches if header.replace(" ", "_") == name.replace(" ", "_")
        ] or matches
    if len(matches) > 1:
        raise InputError(f"{name!r} is ambiguous: it could be any of {listing(matches)}. Rename all but one.")
    return matches[0] if matches else None


def find_rewritten_name(name: str, headers: Iterable[str]) -> str | None:
    """Return the one header that a library may have stored as ``name``, having replaced its punctuation."""

    def letters(text: str) -> list[str]:
        return re.findall(r"[^\W_]+", fold_value(text))

    matches = [header for header in headers if letters(header) == letters(name)]
    return matches[0] if len(matches) == 1 and letters(name) else None


def meaning(text: str) -> str | float:
    """Reduce a label or a group's value so that ``1``, ``1.0``, ``TRUE`` and ``yes`` are equal."""
    folded = fold_value(text).removesuffix(".")
    if re.fullmatch(r"[+-]?(0|[1-9]\d{0,14})(,0|\.\d+)?", folded):
        return float(folded.replace(",", "."))
    return TRUTH_WORDS.get(folded, folded)


def find_value(wanted: object, values: Iterable[str]) -> str | None:
    """Return the value in the data that an option such as ``--reference`` means, if there is one."""
    values = list(values)
    for key in (str, fold_value, meaning):
        for value in values:
            if key(value) == key(str(wanted)):
                return value
    return None


def class_list(positive: object) -> str | None:
    """Write Python's ``positive``, one class or several, as ``--positive`` has it."""
    if isinstance(positive, str) or not isinstance(positive, Iterable):
        return None if positive is None else str(positive)
    csv.writer(line := io.StringIO(), lineterminator="").writerow(names := list(positive))
    return line.getvalue() + "," * (len(names) == 1)


def named_classes(positive: object, values: Iterable[str] = ()) -> list[str]:
    """Split ``--positive`` at its commas, unless the whole of it is one of the values."""
    text = str(class_list(positive))
    if "," not in text or text.casefold() in map(str.casefold, values):
        return [text]
    return [name.strip() for name in next(csv.reader([text])) if name.strip()]
