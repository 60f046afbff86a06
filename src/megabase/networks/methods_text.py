"""What a run of PANDA, PUMA, SPIDER or LIONESS did, in sentences for a paper."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from megabase.core.errors import in_words, plural
from megabase.networks.problem import Problem

_METHODS = {
    "panda": "PANDA (Glass et al. 2013)",
    "puma": "PUMA (Kuijjer et al. 2020)",
    "spider": "SPIDER (Sonawane et al. 2021)",
}


def fit_methods(
    record: Mapping[str, Any], base: str, problem: Problem, changes: Sequence[float]
) -> str:
    """The fit of all samples. `base` is panda, puma or spider."""
    chosen, given, summary = record["parameters"], record["inputs"], record["summary"]
    sources = [f"a prior of {plural(int(np.count_nonzero(problem.prior)), 'edge')}"]
    if "ppi" in given:
        sources.append("protein interactions")
    if problem.given is not None:
        sources.append("a given co-expression matrix")
    elif problem.samples:
        sources.append(f"the genes' Pearson correlations in {len(problem.samples):,} samples")
    text = [
        f"A network of {len(problem.regulators):,} regulators and {len(problem.genes):,} genes was "
        f"inferred with {_METHODS[base]} from {in_words(sources)}, aligned in "
        f"{chosen['mode']} mode."
    ]
    if base == "spider":
        text.append(_spider_prior(chosen, given))
    if problem.mirnas.any():
        text.append(
            f"The cooperation of {plural(int(problem.mirnas.sum()), 'miRNA')} was held at its "
            f"starting values (the {chosen['convention']} convention)."
        )
    metric = "Tanimoto" if chosen["metric"] == "tanimoto" else chosen["metric"]
    ending = "fell to" if changes[-1] <= chosen["tolerance"] else "was still above"
    text += [
        f"Messages were passed with the {metric} similarity and a learning rate of "
        f"{chosen['alpha']:g}, in {record['precision']} precision.",
        f"The mean change {ending} the tolerance of {chosen['tolerance']:g} after "
        + plural(len(changes), "step"),
    ]
    if "computed_steps" in summary:
        text[-1] += f", of which {summary['computed_steps']} were computed and the others forecast"
    if "estimated_error" in summary:
        text[-1] += f", with an estimated largest error of {summary['estimated_error']:.0e}"
    return " ".join(text) + "."


def _spider_prior(chosen: Mapping[str, Any], given: Mapping[str, Any]) -> str:
    if "sites" not in given:
        scaled = "multiplied by their accessibility and " * ("accessibility" in given)
        return f"The prior's weights were {scaled}adjusted for degree."
    region = "a regulatory region of the gene"
    if "gtf" in given:
        region = f"the bases {chosen['offsets']} from a transcription start site of the gene"
    opened = "open chromatin within " * ("open_chromatin" in given)
    return (
        f"The prior had an edge wherever a regulator's motif site overlapped {opened}{region}, and "
        "was adjusted for degree."
    )


def coexpression_methods(genes: int, samples: int) -> str:
    return (
        f"A co-expression network of {genes:,} genes was computed from {samples:,} samples. Each "
        "edge is the Pearson correlation of two genes' values, without any transformation. Genes "
        "with a missing value or no variance were taken as uncorrelated with all others."
    )


def lioness_methods(record: Mapping[str, Any]) -> str:
    """What follows the sentences about the network of all samples."""
    summary = record["summary"]
    count = summary["background"]
    return (
        f"Networks for {plural(summary['samples'], 'sample')} were then estimated with LIONESS "
        f"(Kuijjer et al. 2019), as {count:,} times that network minus {count - 1:,} times the "
        "network inferred without the sample. Targeting was the sum of a node's edge weights."
    )
