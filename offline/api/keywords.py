"""The keywords that several public calls share, with their defaults and their documentation."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

from evenscore.core.data.group_spec import GroupSpec, several
from evenscore.core.data.groups import MIN_GROUP_SIZE
from evenscore.core.data.names import column_name
from evenscore.core.data.schema import Favorable
from evenscore.core.data.segments import Criterion
from evenscore.core.errors import listing
from evenscore.offline.inputs.columns import Columns

_Call = TypeVar("_Call", bound=Callable[..., Any])


class ColumnKeywords(TypedDict, total=False):
    """The keywords that say which columns hold the label, the groups and the segments."""

    group: str | Sequence[str]
    reference: object
    group_probabilities: str | Sequence[str]
    bands: Mapping[str, Sequence[float]] | None
    intersections: bool
    weight: str | None
    min_group_size: int
    label: str | None
    positive: object
    criterion: Criterion
    segment: str | None
    segment_weights: Mapping[str, float] | None


_DEFAULTS: ColumnKeywords = {
    "group": (),
    "reference": (),
    "group_probabilities": (),
    "bands": None,
    "intersections": False,
    "weight": None,
    "min_group_size": MIN_GROUP_SIZE,
    "label": None,
    "positive": None,
    "criterion": "parity",
    "segment": None,
    "segment_weights": None,
}

_DOCUMENTATION = """
data : path, TableFile, data frame, dict of columns or array
    The rows, which the model should not have been trained on. A data frame may be pandas, Polars or Spark.
favorable : {"high", "low"}
    Whether a high or a low score is good for the person.
group : str or list of str
    The protected column, or several.
reference : value, list or dict
    The group that the others are compared with: one for each protected column, in order or by its name.
group_probabilities : str or list of str
    Columns with the probability of each group, such as ``proxy`` gives. `reference` names one of them.
bands : dict of str to list of float, optional
    Make groups from a number: ``{"age": [40, 62]}`` gives three. Their reference is the lowest band, unless
    `reference` gives a number in another.
intersections : bool, default False
    Also compare each combination of the protected columns' groups.
weight : str, optional
    A column of sample weights.
min_group_size : int, default 30
    A group with fewer rows is "insufficient data".
label : str, optional
    The column with the outcome.
positive : value, optional
    The label that a high score predicts. Leave it out for a regression.
criterion : {"parity", "equal-opportunity", "equalized-odds"}, default "parity"
    Compare groups among everyone, among those with a favourable outcome, or within each outcome.
segment : str, optional
    Compare groups within each value of this column.
segment_weights : dict of str to float, optional
    The segments to use, and how much each counts. By default all count equally.
threshold : float, optional
    The score that decides. Left out, it is 0.5 for a probability.
approval_rate : float, optional
    Set the threshold so that this share of the rows is approved.
confidence : float, default 0.95
    The level of the intervals.
amount : str, optional
    The column with each row's sum of money, to report what a correction changes in money approved and lost.
tiers : list of float
    The scores that divide price tiers, to report whom a correction moves to another tier.
drop : str or list of str
    Columns that are not features, for a model that does not name its own.
explainer : {"pdp", "individual", "shapley", "bias-game"}, default "pdp"
    How bias is traced to features.
explain_budget : int, optional
    The most rows that the explainer may ask the model to score.
top : int, optional
    Keep this many drivers in each direction.
driver_thresholds : pair of float, optional
    A driver is a feature whose positive or negative explanation is above these, or else above 1% of the
    largest explanation.
seed : int, default 0
    The same seed gives the same result.
allow_pickle : bool, default False
    Load a pickle or joblib model. It runs code as it loads, so use only files that you trust.
progress : callable, optional
    Called with the name of each step, and the share of it that is done.
"""

column_names = several

_PARAMETERS = re.compile(r"(?<=Parameters\n----------).*?(?=\n\n\w[\w ]*\n---|\Z)", re.DOTALL)


def read_keywords(favorable: Favorable, keywords: ColumnKeywords) -> Columns:
    """Check the keywords, and fill in the defaults."""
    if unknown := [name for name in keywords if name not in _DEFAULTS]:
        raise TypeError(f"Got an unexpected keyword argument {listing(unknown)}.")
    given = _DEFAULTS | keywords
    weights = {str(name): float(share) for name, share in (given["segment_weights"] or {}).items()}
    return Columns(
        label=column_name(given["label"], role="label"),
        positive=None if given["positive"] is None else str(given["positive"]),
        favorable=favorable,
        groups=GroupSpec.of(
            given["group"],
            given["reference"],
            given["group_probabilities"],
            given["weight"],
            given["intersections"],
            given["min_group_size"],
            given["bands"],
        ),
        criterion=given["criterion"],
        segment=column_name(given["segment"], role="segment"),
        segment_weights=weights or None,
    )


def shared_keywords(call: _Call) -> _Call:
    """Make ``help`` show a call whole.

    Its ``**keywords`` are spelt out after ``favorable``. A parameter that its docstring leaves out gets the
    shared text.
    """
    signature, parameters = inspect.signature(call), []
    for parameter in signature.parameters.values():
        if parameter.kind is not parameter.VAR_KEYWORD:
            parameters.append(parameter)
        if parameter.name == "favorable":
            parameters += [
                parameter.replace(name=name, default=default, annotation=ColumnKeywords.__annotations__[name])
                for name, default in _DEFAULTS.items()
            ]
    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return documented("")(call)


def documented(shared: str) -> Callable[[_Call], _Call]:
    """Complete a docstring's Parameters, from ``shared`` entries or else from those of every call."""

    def decorate(call: _Call) -> _Call:
        def complete(own: re.Match[str]) -> str:
            entries = _entries(_DOCUMENTATION) | _entries(shared) | _entries(own[0])
            return "".join(f"\n{entries[name]}" for name in inspect.signature(call).parameters)

        call.__doc__ = _PARAMETERS.sub(complete, inspect.getdoc(call) or "", count=1)
        return call

    return decorate


def _entries(section: str) -> dict[str, str]:
    return {entry.split()[0]: entry for entry in re.split(r"\n(?=\w)", section.strip()) if entry}
