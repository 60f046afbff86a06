"""QTL mapping: molecular phenotypes against genotypes."""

from megabase.qtl.cis_mapping import cis
from megabase.qtl.nominal_mapping import nominal
from megabase.qtl.results import CisResult, NominalResult

__all__ = ["CisResult", "NominalResult", "cis", "nominal"]
