"""Measuring the bias of scores, from rows or from merged histograms."""
