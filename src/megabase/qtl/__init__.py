"""QTL mapping: molecular phenotypes against genotypes."""

from megabase.qtl.cis_mapping import cis
from megabase.qtl.fine_mapping import finemap
from megabase.qtl.independent_signals import independent
from megabase.qtl.interaction_mapping import interaction
from megabase.qtl.nominal_mapping import nominal
from megabase.qtl.preparation.pipeline import PrepareResult, prepare
from megabase.qtl.results import (
    CisResult,
    FinemapResult,
    IndependentResult,
    InteractionResult,
    NominalResult,
    TransResult,
)
from megabase.qtl.trans_mapping import trans

__all__ = [
    "CisResult",
    "FinemapResult",
    "IndependentResult",
    "InteractionResult",
    "NominalResult",
    "PrepareResult",
    "TransResult",
    "cis",
    "finemap",
    "independent",
    "interaction",
    "nominal",
    "prepare",
    "trans",
]
