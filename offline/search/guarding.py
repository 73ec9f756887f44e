"""Bringing any proposal within the guard on close proxies, whatever its transforms and calibrator."""

from dataclasses import replace

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.policy.policy import Policy
from evenscore.offline.search.calibrate import fit_calibrator
from evenscore.offline.search.frontier import compress_effects
from evenscore.offline.search.task import Proposal, SearchTask

_ROUNDS = 3
_OVERSHOOT = 1.01


def guarded(proposal: Proposal, task: SearchTask) -> Proposal | None:
    """Shrink the proxies that have grown, and failing that flatten the scores. None if neither will do."""
    guard, sample = task.guard, task.sample
    if guard is None:
        return proposal

    def growth() -> Vector:
        effects = compress_effects(task.parts, proposal.multipliers)
        return guard.growth(Policy(proposal.transforms, effects, proposal.calibrator))

    columns = np.array([part.column for part in task.parts])
    floors = np.abs([task.constraints.sign(column) for column in columns])
    for attempt in range(2 * _ROUNDS):
        if (grown := growth()).max(initial=0) <= 1:
            return proposal
        if task.settings.calibration == "none":
            break
        if proposal.multipliers and attempt < _ROUNDS:
            multipliers = np.array(proposal.multipliers)
            for column in np.unique(guard.columns[grown > 1]):
                shrunk = multipliers / (_OVERSHOOT * grown[guard.columns == column].max())
                own = np.minimum(multipliers, np.maximum(shrunk, floors))
                multipliers = np.where(columns == column, own, multipliers)
            proposal = replace(proposal, multipliers=tuple(multipliers.tolist()))
            margins = task.margins(proposal.transforms, proposal.multipliers)
            proposal = replace(proposal, calibrator=fit_calibrator(margins, sample, task.settings))
        else:
            share, centre = 1 / (_OVERSHOOT * float(grown.max())), float(sample.line_weights @ sample.margins)
            proposal = replace(proposal, calibrator=proposal.calibrator.flattened(share, centre, sample.link))
    return None
