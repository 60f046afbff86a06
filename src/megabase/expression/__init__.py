"""Normalise, correct, test and cluster expression data."""

from megabase.expression.clustering import ClusterResult, cluster
from megabase.expression.correction import correct
from megabase.expression.differential import DifferentialResult, test
from megabase.expression.enrichment import enrich
from megabase.expression.normalisation import NormalizeResult, normalize

__all__ = [
    "ClusterResult",
    "DifferentialResult",
    "NormalizeResult",
    "cluster",
    "correct",
    "enrich",
    "normalize",
    "test",
]
