"""Joins, windows and the figures that they give."""
