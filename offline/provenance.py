"""What lets a reader tell which data and which code gave a result."""

import hashlib
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.segments import Segment

_LIBRARIES = ("evenscore", "lightgbm", "numpy", "optuna", "scikit-learn", "scipy")


def data_hash(values: Matrix, labels: Vector | None, groups: Groups, segments: Sequence[Segment]) -> str:
    """Return the SHA-256 of the rows as they were read, which is the same from any file format."""
    digest = hashlib.sha256()
    outcomes = () if labels is None else (labels,)
    for array in (values, *outcomes, *groups.membership.T, *(segment.mask for segment in segments)):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def versions() -> dict[str, str]:
    return {library: version(library) for library in _LIBRARIES}
