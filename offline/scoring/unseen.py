"""The earlier name of ``Cautions``."""

from evenscore.offline.scoring.cautions import Cautions

Unseen = Cautions
