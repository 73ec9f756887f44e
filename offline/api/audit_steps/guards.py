"""Checking what an audit was asked, and filling in what the user may leave out."""

from collections.abc import Mapping, Sequence
from typing import Any

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.group_spec import ANY_GROUP, several
from evenscore.core.data.groups import PROBABLE_ATTRIBUTE, Attribute
from evenscore.core.data.names import find_name
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.errors import InputError

_SOURCES = ("--score", "--model", "--bundle", "--decision")
_GOES_WITH = {
    "--features": ("--score", "--decision"),
    "--probe": ("--model", "--bundle"),
    "--selected": ("--decision",),
    "--threshold": ("--score", "--model", "--bundle"),
    "--approval-rate": ("--score", "--model", "--bundle"),
    "--amount": ("--bundle",),
    "--tiers": ("--bundle",),
}
_NOT_ON_SPARK = ("--features", "--probe", "--amount", "--tiers")


def check_options(given: Mapping[str, bool], *, on_spark: bool) -> None:
    """Refuse options that do not go together. ``given`` says of each flag whether the user gave it."""
    sources = [flag for flag in _SOURCES if given[flag]]
    if len(sources) != 1:
        found = f", not {' and '.join(sources)} together" if sources else ""
        raise InputError(
            f"Say what to audit with one of --score COL, --model FILE, --bundle FOLDER and "
            f"--decision COL{found}."
        )
    for flag, allowed in _GOES_WITH.items():
        if given[flag] and sources[0] not in allowed:
            raise InputError(
                f"{flag} goes with {' or '.join(allowed)}, and not with {sources[0]}. Leave it out."
            )
        if given[flag] and on_spark and flag in _NOT_ON_SPARK:
            raise InputError(f"{flag} needs the rows, which stay on Spark. Use it on a sample.")


def direction(favorable: Favorable | None, bundle: Bundle | None, *, decisions: bool) -> Favorable:
    """Settle which scores are good for a person."""
    if decisions and favorable == "low":
        raise InputError(
            "With --decision, the favourable values are those of --selected. Leave out --favorable."
        )
    known = bundle.manifest.schema.favorable if bundle else "high" if decisions else favorable
    if known is None:
        raise InputError("Say which scores are good for a person, with --favorable high or --favorable low.")
    if favorable not in (None, known):
        raise InputError(
            f"--favorable is {favorable!r}, and the bundle was fitted with {known!r}. Leave it out."
        )
    favorable_sign(known)
    return known


def with_groups_of(bundle: Bundle, given: dict[str, Any], headers: Sequence[str]) -> dict[str, Any]:
    """Take from a bundle whatever the user has not said about the groups."""
    attributes = [each for each in bundle.manifest.attributes if not each.parts]
    keywords = given.copy()
    if not any(map(given.get, ("group", "group_probabilities", "bands"))):
        keywords["group"] = [each.name for each in attributes if not _probability_columns(each, headers)]
        keywords["group_probabilities"] = [
            name for each in attributes for name in _probability_columns(each, headers)
        ]
    if not given.get("bands"):
        named = several(keywords.get("group"))
        keywords["bands"] = {
            each.name: each.edges for each in attributes if each.edges and find_name(each.name, named)
        }
    if given.get("reference") in ((), None):
        keywords["reference"] = {each.name: each.reference for each in attributes}
    return keywords


def _probability_columns(attribute: Attribute, headers: Sequence[str]) -> Sequence[str]:
    """A bundle that was fitted on probabilities has their columns' names as the groups of one attribute."""
    first, *others = attribute.values
    if attribute.name != PROBABLE_ATTRIBUTE or not find_name(first, headers):
        return ()
    return [first] if others == [f"not {first}"] else attribute.values


def for_selection_rates(given: dict[str, Any], *, own_references: bool) -> dict[str, Any]:
    """Add the intersections that the table has. It needs no reference groups, so they may be left out."""
    if several(given.get("group_probabilities")):
        raise InputError(
            "--against-highest counts people by their known category, and --group-probabilities would dilute "
            "its ratios. Give --group, or compare with a --reference."
        )
    names = several(given.get("group"))
    names += tuple(name for name in given.get("bands") or () if not find_name(name, names))
    keywords = given | {"intersections": len(names) > 1}
    return keywords if own_references else keywords | {"reference": dict.fromkeys(names, ANY_GROUP)}
