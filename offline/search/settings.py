"""What a search may try."""

from typing import Literal, TypeAlias, get_args

from msgspec import Struct

from evenscore.core.errors import InputError, listing
from evenscore.core.policy.transforms import LEAST_LOCAL_COMPRESSION

TransformKind: TypeAlias = Literal["global", "asymmetric", "local"]
FocalPoint: TypeAlias = Literal["mean", "median", "ks", "searched"]
Calibration: TypeAlias = Literal["linear", "isotonic", "spline", "logistic", "none"]
CalibrationTarget: TypeAlias = Literal["model", "labels"]

USUAL_DRIVERS = 12


class SearchSettings(Struct, frozen=True, kw_only=True):
    """The family of post-processings, and how to search it.

    ``focal_point`` is one rule, or one for each numeric driver. ``bounds`` limit the transforms'
    compression, and the low bound limits effects too: 0.5 lets one be doubled. ``width_bounds`` limit the
    local transform's width, which otherwise follows each driver's spread. ``prior``, ``steps`` and
    ``omegas`` are Algorithm 1's, as published. ``monotone`` keeps the model's directions, ``amplify_proxies``
    lets close proxies' effects grow, and ``keep_calibration`` admits only candidates that stay calibrated.
    """

    method: str = "default"
    transform: TransformKind = "asymmetric"
    focal_point: FocalPoint | tuple[FocalPoint, ...] = "median"
    bounds: tuple[float, float] | None = None
    width_bounds: tuple[float, float] | None = None
    calibration: Calibration = "linear"
    calibrate_to: CalibrationTarget = "model"
    shrink_only: bool = False
    thresholdout: bool = False
    monotone: bool = True
    amplify_proxies: bool = False
    keep_calibration: bool = False
    prior: int = 400
    steps: int = 50
    omegas: tuple[float, ...] = tuple(step / 10 for step in range(21))

    def __post_init__(self) -> None:
        check_choice("--transform", self.transform, TransformKind)
        check_choice("--calibration", self.calibration, Calibration)
        check_choice("--calibrate-to", self.calibrate_to, CalibrationTarget)
        for rule in self.focal_point if isinstance(self.focal_point, tuple) else [self.focal_point]:
            check_choice("--focal-point", rule, FocalPoint)
        low, high = self.compression_bounds
        least = LEAST_LOCAL_COMPRESSION if self.transform == "local" else 0
        if not least < low < high < float("inf"):
            raise InputError(
                f"--bounds allows compressions from {low:g} to {high:g}. The {self.transform} transform "
                f"needs a low bound above {least}, and a high bound above that."
            )

    @property
    def reads_labels(self) -> bool:
        return self.method == "paper" or self.calibrate_to == "labels"

    @property
    def asks_for_transforms(self) -> bool:
        return (self.transform, self.focal_point, self.thresholdout) != ("asymmetric", "median", False)

    @property
    def fits_calibrator(self) -> bool:
        """Say whether the calibrator is fitted after the effects, and is not the line found with them."""
        return self.calibration != "none" and (self.calibration, self.calibrate_to) != ("linear", "model")

    @property
    def compression_bounds(self) -> tuple[float, float]:
        local = self.transform == "local"
        usual = (0.5, 4.0 if local else 2.0) if self.method == "paper" else (1 / 3 if local else 0.25, 8.0)
        low, high = self.bounds or usual
        return max(low, 1.0) if self.shrink_only else low, high


def check_choice(option: str, value: str, choices: object) -> None:
    if value not in get_args(choices):
        raise InputError(f"{option} is {value!r}. Choose from {listing(get_args(choices))}.")
