"""The report for a model validator: one self-contained page, and the same facts as JSON."""

from evenscore.offline.report.held_out import HeldOut
from evenscore.offline.report.reports import AuditReport, FitReport, Report

__all__ = ["AuditReport", "FitReport", "HeldOut", "Report"]
