"""Phenotypes with planted cis effects, completed as the genotypes stream past."""

import numpy as np
import pandas as pd
import pyarrow as pa

from megabase.core.arrays import Array, Floats, Integers

_CANDIDATES = 8
_CANDIDATE_REACH = 250  # Variants to either side of the gene, about 100 kb.
_SECOND_SIGNAL_CHANCE = 0.3
_MAX_R2_BETWEEN_SIGNALS = 0.05
_VARIANCE_EXPLAINED = (0.08, 0.35)
_COVARIATE_VARIANCE = 0.5
_DECIMALS = 4  # So that text files hold the values exactly.


class Traits:
    """Genes placed among the variants. Show every block of calls to `observe`, in order.

    A phenotype is its covariate effects, plus slope x ALT count for each signal, plus standard
    normal noise.
    """

    def __init__(
        self,
        variants: pa.Table,
        edges: Integers,
        covariates: Floats,
        *,
        count: int,
        qtl_share: float,
        dtype: type[np.floating],
        random: np.random.Generator,
    ) -> None:
        """`edges` bounds each chromosome's rows; `covariates` is covariates x samples."""
        self._variants, self._covariates, self._random = variants, covariates, random
        self._names = [f"gene{number:0{len(str(count))}}" for number in range(1, count + 1)]
        self._anchors = np.sort(random.integers(len(variants), size=count))
        self._values = np.empty((count, covariates.shape[1]), dtype)
        self._signals: list[tuple[int, int, float, float]] = []
        self._seen = 0

        chromosome = np.searchsorted(edges, self._anchors, side="right")
        low = np.maximum(edges[chromosome - 1], self._anchors - _CANDIDATE_REACH)
        high = np.minimum(edges[chromosome], self._anchors + _CANDIDATE_REACH + 1)
        self._candidates = random.integers(low[:, None], high[:, None], (count, _CANDIDATES))
        has_qtl = random.permutation(count) < round(qtl_share * count)
        self._waiting: dict[int, list[int]] = {}
        self._collected: dict[int, dict[int, Array]] = {}
        for gene in range(count):
            if has_qtl[gene]:
                for row in np.unique(self._candidates[gene]).tolist():
                    self._waiting.setdefault(row, []).append(gene)
            else:
                self._complete(gene, {})

    def observe(self, calls: Array) -> None:
        """Take the next block of true ALT counts, variants x samples."""
        for offset in range(len(calls)):
            row = self._seen + offset
            for gene in self._waiting.pop(row, ()):
                self._collected.setdefault(gene, {})[row] = calls[offset].copy()
                if row == self._candidates[gene].max():
                    collected = self._collected.pop(gene)
                    self._complete(gene, {row: collected[row] for row in self._candidates[gene]})
        self._seen += len(calls)

    def _complete(self, gene: int, candidates: dict[int, Array]) -> None:
        random, covariates = self._random, self._covariates
        causal = _independent(candidates, 2 if random.random() < _SECOND_SIGNAL_CHANCE else 1)
        least, most = np.log(_VARIANCE_EXPLAINED)
        shares = np.exp(random.uniform(least, most, size=len(causal)))
        values = random.standard_normal(covariates.shape[1:])
        for row, share in zip(causal, shares, strict=True):
            calls = candidates[row]
            slope = random.choice([-1, 1]) * np.sqrt(share / (1 - shares.sum()) / calls.var())
            values += slope * (calls - calls.mean())
            self._signals.append((gene, row, slope, share))
        spread = np.sqrt(_COVARIATE_VARIANCE / max(1, len(covariates)))
        values += random.normal(0, spread, len(covariates)) @ covariates
        self._values[gene] = values.round(_DECIMALS)

    def phenotypes(self, samples: list[str]) -> pd.DataFrame:
        """The BED table: chrom, start, end, phenotype_id, then the samples."""
        places = self._variants.take(self._anchors)
        ends = places["pos"].to_numpy()
        table = pd.DataFrame(self._values, columns=samples, copy=False)
        leading = {
            "chrom": places["chrom"].to_pylist(),
            "start": ends - 1,
            "end": ends,
            "phenotype_id": self._names,
        }
        for place, (name, column) in enumerate(leading.items()):
            table.insert(place, name, column)
        return table

    def truth(self) -> pd.DataFrame:
        """One row a signal. Variance explained is a share of what the covariates leave."""
        signals = sorted(self._signals)
        ids = self._variants["variant_id"]
        return pd.DataFrame(
            [
                (self._names[gene], ids[row].as_py(), round(slope, 4), round(share, 4))
                for gene, row, slope, share in signals
            ],
            columns=["phenotype_id", "variant_id", "slope", "variance_explained"],
        )


def _independent(candidates: dict[int, Array], limit: int) -> list[int]:
    """The first few candidates that vary and are not linked to each other."""
    chosen: list[int] = []
    for row, calls in candidates.items():
        if len(chosen) < limit and calls.min() < calls.max():
            linkage = (np.corrcoef(calls, candidates[other])[0, 1] ** 2 for other in chosen)
            if all(r2 < _MAX_R2_BETWEEN_SIGNALS for r2 in linkage):
                chosen.append(row)
    return chosen
