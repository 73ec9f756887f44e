"""What an explanation of bias holds. Figures are in units of the score."""

from typing import TypeAlias

from msgspec import Struct

from evenscore.offline.options import Explainer

Method: TypeAlias = Explainer


class Flows(Struct, frozen=True):
    """What a feature adds to and takes from each part of the model's bias (Miroshnikov et al., 5.1).

    Over all features, what is raised less what is lowered is the model's bias.
    """

    raises_positive: float
    lowers_positive: float
    raises_negative: float
    lowers_negative: float

    @classmethod
    def of(cls, positive_share: float, negative_share: float) -> "Flows":
        """Split a feature's Shapley values in the positive and the negative bias game by their signs."""
        return cls(
            *(max(0.0, sign * share) for share in (positive_share, negative_share) for sign in (1, -1))
        )

    @property
    def for_reference(self) -> float:
        return self.raises_positive + self.lowers_negative

    @property
    def against_reference(self) -> float:
        return self.raises_negative + self.lowers_positive


class FeatureBias(Struct, frozen=True, kw_only=True):
    """How far one feature moves scores in favour of the reference group (``positive``) and against it.

    The two Shapley methods give in ``error`` the standard error from their sampling, and the bias game
    also gives ``flows``.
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
