"""What the monitor compares live traffic with."""

from msgspec import Struct


class Reference(Struct, frozen=True):
    pass
