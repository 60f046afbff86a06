"""The report of qtl prepare."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats
from megabase.core.errors import in_words, plural
from megabase.qtl._prepare.factors import FACTOR, GENOTYPE_PC, LEAST_MAF, MOST_R2
from megabase.report import Page, Plot, Table, plots
from megabase.report.style import shorten
from megabase.runtime.record import Record
from megabase.runtime.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LABELLED, _FACTORS_SHOWN, _KNOWN_SHOWN = 3, 30, 20


def prepare_page(
    run: Run,
    covariates: pd.DataFrame,
    samples: pd.DataFrame,
    skipped: pd.DataFrame,
    shares: Mapping[str, Floats],
) -> Page:
    """`shares` has the components' shares of variance, by the prefix of their names."""
    summary = run.record["summary"]
    sections: list[Plot | Table] = []
    for prefix, title in ((FACTOR, "Hidden factors"), (GENOTYPE_PC, "Genotype PCs")):
        names = [f"{prefix}1", f"{prefix}2"]
        if covariates.index.isin(names).sum() == 2:
            labels = [f"PC {k + 1} ({shares[prefix][k]:.1%})" for k in range(2)]
            draw = partial(_donors, covariates.loc[names].T, labels)
            sections.append(Plot(title, "One point a donor; the most distant are named.", draw))
    if len(shares[FACTOR]):
        caption = f"Together they explain {shares[FACTOR].sum():.0%} of the phenotypes' variance."
        draw = partial(plots.scree, shares=shares[FACTOR], label="Hidden factor")
        sections.append(Plot("Variance of each hidden factor", caption, draw))
    if "tmm_factor" in samples:
        points = samples.set_index("donor")[["reads", "tmm_factor"]] / [1e6, 1]
        draw = partial(_donors, points, ["Reads (millions)", "TMM factor"])
        sections.append(Plot("Libraries", "A factor far from 1 marks an unusual library.", draw))
    is_factor = covariates.index.astype(str).str.startswith(FACTOR)
    if is_factor.any() and not is_factor.all():
        known, factors = covariates[~is_factor][:_KNOWN_SHOWN], covariates[is_factor]
        draw = partial(_correlations, known, factors[:_FACTORS_SHOWN])
        size = (10, 1.3 + 0.22 * len(known))
        sections.append(Plot("What the first hidden factors follow", "", draw, size))
    steps = [
        ("Rows read", summary["rows"]),
        *((f"… {reason}", n) for reason, n in skipped["reason"].value_counts().items()),
        ("Phenotypes written", summary["phenotypes"]),
    ]
    counts = pd.DataFrame(steps, columns=["Step", "Count"])
    sections.append(Table("Counts at each filter", "skipped.tsv names each row.", counts))
    headlines = {
        "donors": "samples",
        "phenotypes": "phenotypes",
        "groups": "groups",
        "covariates": "covariates",
        "variants behind the PCs": "variants_pruned_in",
    }
    shown = {label: summary[key] for label, key in headlines.items() if key in summary}
    methods = f"{_phenotype_methods(run.record, samples)} {_covariate_methods(covariates.index)}"
    return Page("Phenotypes and covariates for QTL mapping", shown, sections, methods=methods)


def _phenotype_methods(record: Record, samples: pd.DataFrame) -> str:
    given, summary = record["parameters"], record["summary"]
    enough = f"in at least {100 * given['min_share']:g}% of {plural(len(samples), 'donor')}"
    kept = f"{summary['phenotypes']:,} of {plural(summary['rows'], 'feature')}"
    if "tmm_factor" in samples:
        tpm = f" and {given['min_tpm']:g} TPM" if "gtf" in record["inputs"] else ""
        text = (
            f"We kept {kept}, which had at least {given['min_count']:g} reads{tpm} {enough}. Their "
            "counts were converted to counts per million, with library sizes scaled by TMM."
        )
    elif "reads" in samples:
        text = (
            f"The usage of {plural(summary['rows'], 'intron')} in {plural(len(samples), 'donor')} "
            "was filtered as in GTEx v8. As in LeafCutter, each intron was standardised and each "
            f"sample quantile-normalised, which gave {plural(summary['phenotypes'], 'phenotype')} "
            f"in {plural(summary['groups'], 'group')}."
        )
    else:
        text = f"We kept {kept}, which varied {enough}. Their values were not scaled again."
    if given["transform"] == "inverse-normal":
        text += " Each phenotype was inverse-normal transformed across the donors."
    return text


def _covariate_methods(names: pd.Index) -> str:
    hidden, pcs = (
        sum(str(name).startswith(own) for name in names) for own in (FACTOR, GENOTYPE_PC)
    )
    kinds = {
        plural(len(names) - hidden - pcs, "known variable"): len(names) - hidden - pcs,
        f"{plural(pcs, 'principal component')} of the genotypes (autosomal variants with MAF ≥ "
        f"{LEAST_MAF}, pruned to r² ≤ {MOST_R2})": pcs,
        f"{plural(hidden, 'principal component')} of the standardised phenotypes": hidden,
    }
    used = in_words(text for text, count in kinds.items() if count)
    return f"The covariates were {used}." if used else "There were no covariates."


def _donors(points: pd.DataFrame, labels: list[str], figure: "Figure") -> None:
    axes = figure.subplots()
    x, y = points.to_numpy().T
    axes.scatter(x, y, s=9, alpha=0.7, linewidths=0)
    distance = ((points - points.mean()) / points.std()).pow(2).sum(axis=1).to_numpy()
    for rank, at in enumerate(np.argsort(-distance)[:_LABELLED]):
        shift, side = (-3, "right") if 2 * x[at] > x.min() + x.max() else (3, "left")
        name, offset = shorten(points.index[at]), (shift, -8 if rank % 2 else 2)
        axes.annotate(name, (x[at], y[at]), offset, textcoords="offset points", ha=side, size=7)
    axes.set(xlabel=labels[0], ylabel=labels[1])


def _correlations(known: pd.DataFrame, factors: pd.DataFrame, figure: "Figure") -> None:
    axes = figure.subplots()
    correlations = np.corrcoef(known, factors)[: len(known), len(known) :]
    image = axes.imshow(correlations, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    axes.set_yticks(range(len(known)), [shorten(name) for name in known.index])
    axes.set_xticks(range(len(factors)), [name.removeprefix(FACTOR) for name in factors.index])
    axes.set_xlabel("Hidden factor")
    figure.colorbar(image, label="Correlation", aspect=8)
