"""Expression predicted from the marks around each gene."""

from megabase.epigenome.histones.prediction import expression
from megabase.epigenome.histones.results import ExpressionResult

__all__ = ["ExpressionResult", "expression"]
