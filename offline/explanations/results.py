"""What an explanation of bias holds. Figures are in units of the score."""

from typing import Literal, TypeAlias

from msgspec import Struct

Method: TypeAlias = Literal["pdp", "individual", "shapley", "bias-game"]


class Flows(Struct, frozen=True):
    """What a feature adds to and takes from each part of the model's bias (Miroshnikov et al., 5.1).

    Over all features, what is raised less what is lowered is the model's bias.
    """

    raises_positive: float
    lowers_positive: float
    raises_negative: float
    lowers_negative: float


class FeatureBias(Struct, frozen=True, kw_only=True):
    """How far one feature moves scores in favour of the reference group (``positive``) and against it.

    The bias game also gives ``flows``, and in ``error`` the standard error from sampling its coalitions.
    """

    feature: str
    column: int
    positive: float
    negative: float
    net: float
    total: float
    error: float | None = None
    flows: Flows | None = None

    @classmethod
    def of(
        cls,
        feature: str,
        column: int,
        positive: float,
        negative: float,
        error: float | None = None,
        flows: Flows | None = None,
    ) -> "FeatureBias":
        return cls(
            feature=feature,
            column=column,
            positive=positive,
            negative=negative,
            net=positive - negative,
            total=positive + negative,
            error=error,
            flows=flows,
        )


class Explanation(Struct, frozen=True, kw_only=True):
    """Every feature's part in one comparison's bias, largest first."""

    attribute: str
    group: str
    reference: str
    method: Method
    features: tuple[FeatureBias, ...]
