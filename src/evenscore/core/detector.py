"""The IGD individual-bias detector, as a bundle stores it."""

from typing import Literal

from msgspec import Struct


class Detector(Struct, frozen=True):
    mode: Literal["audit", "enforce"]
