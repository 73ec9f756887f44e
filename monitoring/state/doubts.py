"""Signs that the options do not fit the stream. They name no group, since they go to the log."""

from evenscore.monitoring.settings import NAME_THE_ATTRIBUTE
from evenscore.monitoring.sources.group_index import GroupIndex
from evenscore.monitoring.state.counting import Counts


def doubts(counts: Counts) -> list[str]:
    index, fields = counts.group_index, counts.settings.fields
    found = [
        f"No bias is measured for {name!r}, since --reference fits two of its groups. {NAME_THE_ATTRIBUTE}"
        for name in index.ambiguous
    ]
    found += [
        f"No bias is measured for {name!r}, since --reference is none of the groups that it has had."
        for name in index.unreferenced
    ]
    if index.unused_references and not found:
        found.append("One --reference fits no group of any attribute, so an attribute may be missing.")
    return found + [
        f"No event has the key {fields[name]!r}, which --field gives for the {name}."
        for name in sorted(counts.decoder.unseen)
    ]


def references_are_clear(index: GroupIndex) -> bool:
    """Say whether each reference has been met, and no two in one attribute."""
    return not (index.ambiguous or index.unused_references)
