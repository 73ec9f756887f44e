"""Scoring tables and files with a bundle."""

from evenscore.offline.scoring.tables import Scoring, score

__all__ = ["Scoring", "score"]
