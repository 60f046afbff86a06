"""Activity and expression with planted enhancer-gene links, and a batch that confounds them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from megabase.simulate.regulome import gtf_lines, write_lines

_CHROMOSOMES, _ELEMENTS_A_GENE, _GENE_SPACING = 5, 5, 200_000


@dataclass(frozen=True)
class LinkedActivity:
    elements: pd.DataFrame
    gtf: Path
    activity: pd.DataFrame
    expression: pd.DataFrame
    """Both matrices are on a log scale."""
    covariates: pd.DataFrame
    truth: set[tuple[str, str]]
    """Element and gene."""


def simulate_linked_activity(
    folder: Path, *, genes: int = 400, samples: int = 40, linked: float = 0.5, seed: int = 0
) -> LinkedActivity:
    """A share `linked` of the genes follow one element; the GTF is written into `folder`.

    The batch's effect differs between features, has a long tail, and is mostly of one sign.
    """
    random = np.random.default_rng(seed)
    number, count = np.arange(genes), genes * _ELEMENTS_A_GENE
    symbols = pd.Index([f"G{i + 1}" for i in number], name="gene")
    chromosomes = np.array([f"chr{i % _CHROMOSOMES + 1}" for i in number])
    sites = (number // _CHROMOSOMES + 1) * _GENE_SPACING
    table = pd.DataFrame({"chrom": chromosomes, "tss": sites, "strand": "+"}, index=symbols)
    write_lines(folder / "genes.gtf", gtf_lines(table))
    owners, places = np.divmod(np.arange(count), _ELEMENTS_A_GENE)
    starts = sites[owners] + 2000 + places * 15_000 + random.integers(10_000, size=count)
    names = pd.Index([f"E{i + 1}" for i in range(count)], name="element")
    elements = pd.DataFrame(
        {"chrom": chromosomes[owners], "start": starts, "end": starts + 500, "name": names}
    )
    activity, expression = (
        random.normal(size=(count, samples)),
        random.normal(size=(genes, samples)),
    )
    followers = number[random.random(genes) < linked]
    leaders = followers * _ELEMENTS_A_GENE + random.integers(_ELEMENTS_A_GENE, size=len(followers))
    expression[followers] += random.uniform(0.5, 2, (len(followers), 1)) * activity[leaders]
    batch = np.arange(samples) % 2
    for values in (activity, expression):
        values += 6 + (0.8 + random.standard_t(5, (len(values), 1))) * batch
    ids = pd.Index([f"S{i + 1}" for i in range(samples)], name="sample")
    return LinkedActivity(
        elements,
        folder / "genes.gtf",
        pd.DataFrame(activity, names, ids),
        pd.DataFrame(expression, symbols, ids),
        pd.DataFrame({"batch": np.where(batch, "b2", "b1")}, ids),
        set(zip(names[leaders], symbols[followers], strict=True)),
    )
