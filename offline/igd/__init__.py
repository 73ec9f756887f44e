"""Individual and group debiasing (IGD), after Lohia, Ramamurthy, Bhide, Saha, Varshney and Puri."""

from evenscore.offline.igd.assessment import IgdOutcome, IgdSummary, assess_igd
from evenscore.offline.igd.fitting import IgdOptions, fit_igd
from evenscore.offline.igd.probing import Pair, Probe, probe

__all__ = ["IgdOptions", "IgdOutcome", "IgdSummary", "Pair", "Probe", "assess_igd", "fit_igd", "probe"]
