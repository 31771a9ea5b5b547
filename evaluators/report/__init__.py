"""Results and their renderings."""

from evaluators.report.report import Audit, Report, certify

__all__ = ["Audit", "Report", "certify"]
