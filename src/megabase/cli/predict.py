"""megabase predict."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import megabase
from megabase.cli.expression import IdPrefix, Select
from megabase.cli.shared import Analysis, Duplicates, analysis, group

app = group("Predict outcomes from one or many omics.")


def _option(metavar: str, description: str) -> Any:
    return Option(metavar=metavar, help=description)


Matrices = Annotated[list[Path], Argument(help="Features by samples: one file for each block.")]
Names = Annotated[str | None, _option("NAME,...", "The blocks' names. Default: the files' names.")]
_MODELS = "elastic-net, linear-svm, rbf-svm, tree, forest, boosting, mlp, cnn or rnn."
_TOP = "Keep N features a block; 0 is all. Default: all for elastic-net, cnn and rnn, else 500."


@analysis(app, without=("device", "precision", "kernels", "seed"))
def features(
    variants: Annotated[Path, Argument(help="A MAF, or copy-number segments (SEG).")],
    gtf: Annotated[Path | None, _option("FILE", "For segments: the genes, as GTF or GFF3.")] = None,
    gene_ids: Annotated[
        bool, Option("--gene-ids", help="For segments: name genes by ID, not by symbol.")
    ] = False,
    all_calls: Annotated[
        bool, Option("--all-calls", help="Count silent, non-coding and filtered calls too.")
    ] = False,
    min_samples: Annotated[
        int, _option("N", "Keep genes that are mutated in, or covered by, N samples.")
    ] = 1,
) -> Analysis:
    """Turn mutations or copy number into a matrix of genes by samples."""
    return megabase.predict.features


@analysis(app, scales=True)
def train(
    matrices: Matrices,
    samples: Annotated[Path, _option("FILE", "The sample sheet.")],
    target: Annotated[str, _option("COLUMN,...", "A class, quantities, or a survival time.")],
    event: Annotated[
        str | None, _option("COLUMN", "For survival: 1 is an event, 0 censored.")
    ] = None,
    task: Annotated[str, _option("NAME", "auto, classification, regression or survival.")] = "auto",
    model: Annotated[str, _option("NAME,...", _MODELS)] = "elastic-net",
    folds: Annotated[str, _option("N|COLUMN", "Outer folds: how many, or their column.")] = "5",
    holdout: Annotated[float | None, _option("X", "Test on this share, in place of folds.")] = None,
    inner_folds: Annotated[int, _option("N", "Folds for tuning.")] = 5,
    subject: Annotated[
        str | None, _option("COLUMN", "Keep a subject's samples in one fold.")
    ] = None,
    time: Annotated[
        str | None, _option("COLUMN", "Predict each subject from its time course.")
    ] = None,
    clinical: Annotated[
        str | None, _option("COLUMN,...", "Predictors that are not penalised.")
    ] = None,
    treatment: Annotated[
        str | None, _option("COLUMN", "Two arms, crossed with the features.")
    ] = None,
    baseline: Annotated[
        str | None, _option("COLUMN,...", "Compare with a model of these columns alone.")
    ] = None,
    batch: Annotated[str | None, _option("COLUMN", "Batches to correct with ComBat.")] = None,
    top: Annotated[int | None, _option("N", _TOP)] = None,
    l1_ratio: Annotated[float, _option("X", "The lasso's share of the elastic net.")] = 0.2,
    class_weight: Annotated[str, _option("NAME", "balanced or none.")] = "balanced",
    permutations: Annotated[int, _option("N", "Repeat on N shuffled outcomes, for p-values.")] = 0,
    names: Names = None,
    log: Annotated[
        str | None, _option("NAME,...", "Blocks to take as log2(x + 1), or all.")
    ] = None,
    select: Select = None,
    id_prefix: IdPrefix = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Evaluate by nested cross-validation, rank biomarkers, and save the model."""
    return megabase.predict.train


@analysis(app, without=("seed",))
def apply(
    model: Annotated[Path, Argument(help="The folder that predict train wrote, or its model/.")],
    matrices: Matrices,
    samples: Annotated[
        Path | None, _option("FILE", "The sample sheet, if the model uses its columns.")
    ] = None,
    use: Annotated[str | None, _option("NAME", "Which trained model. Default: the first.")] = None,
    names: Names = None,
    max_missing: Annotated[
        float, _option("X", "Largest share of the model's features that may be absent.")
    ] = 0.5,
    id_prefix: IdPrefix = None,
    duplicates: Duplicates = "error",
) -> Analysis:
    """Predict new samples with a saved model."""
    return megabase.predict.apply
