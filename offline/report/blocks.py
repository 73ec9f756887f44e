"""What a report is made of. A plain ``str`` is a paragraph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec import Struct, to_builtins

if TYPE_CHECKING:
    from evenscore.offline.report.style import Plot


class Finding(Struct, frozen=True):
    """A conclusion in plain words. A ``caution`` is one that a validator should weigh before signing."""

    text: str
    caution: bool = False


@dataclass(frozen=True)
class Cell:
    """A table's entry, with a ``small`` one beside it such as its interval."""

    text: str
    small: str = ""
    warning: bool = False


Row = Sequence[str | Cell]


@dataclass(frozen=True)
class Table:
    """The first ``text_columns`` hold words, and the rest figures. A terminal leaves out ``page_headers``.

    A row may stop short. Spaces before its first entry indent it.
    """

    title: str
    headers: Sequence[str]
    rows: Sequence[Row]
    note: str = ""
    text_columns: int = 1
    page_headers: Sequence[str] = ()


@dataclass(frozen=True)
class Figure:
    """A plot, which is drawn only when a page is written."""

    title: str
    draw: Callable[[], "Plot"]
    note: str = ""


@dataclass(frozen=True)
class Record:
    """Names with their values, which may be nested. Empty values are left out."""

    values: Mapping[str, object]
    title: str = ""

    @classmethod
    def of(cls, fields: object, title: str = "") -> "Record":
        """List the fields of a struct or a mapping, with their names as words."""
        return cls(
            {name.replace("_", " ").capitalize(): value for name, value in to_builtins(fields).items()}, title
        )


Block = str | Finding | Table | Figure | Record


@dataclass(frozen=True)
class Section:
    """A numbered part of the page. One with no blocks is left out."""

    id: str
    title: str
    blocks: Sequence[Block]
