"""Training a network on labelled DNA, and measuring it on held-out sequences."""

from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Array, Floats
from megabase.core.errors import examples, import_library, plural, require
from megabase.core.notices import notify, say
from megabase.core.options import (
    Column,
    Input,
    Option,
    listed,
)
from megabase.epigenome.sequence._train.examples import LEAST_LENGTH, Examples, read_examples
from megabase.epigenome.sequence._train.splits import PURPOSES, TEST, TRAIN, VALID, hold_out
from megabase.epigenome.sequence._train.strands import is_stranded
from megabase.epigenome.sequence.bases import gc_shares
from megabase.epigenome.sequence.fitting import fit_network, scores_of, working_bytes
from megabase.epigenome.sequence.network import SequenceNetwork, save_network
from megabase.epigenome.sequence.regions import Genome
from megabase.epigenome.sequence.report import train_page
from megabase.epigenome.sequence.results import TrainResult
from megabase.io.tables.table import Source
from megabase.learning import tables
from megabase.learning.metrics import HeldOut
from megabase.learning.options import Epochs, NameList, Patience
from megabase.learning.outcomes import CLASSIFICATION, REGRESSION, Outcome, log_odds
from megabase.learning.training import build
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run

TABLES = [tables.METRICS, tables.PREDICTIONS, tables.CURVES]
NETWORK, GC_BASELINE = "cnn", "baseline:gc"
_VALID_SHARE = 0.1
_LEAST_TRAINING = 20
_GC_BINS = 10
Sets = dict[str, tuple[Array, Outcome]]
"""The base codes and the outcome of each split."""


@analysis("epigenome sequence train", without=("kernels",))
def train(
    sequences: Annotated[Source, Input()],
    *,
    valid: Annotated[Source | None, Input()] = None,
    test: Annotated[Source | None, Input()] = None,
    genome: Annotated[Genome | None, Input()] = None,
    negatives: Annotated[Source | None, Input()] = None,
    target: Column | None = None,
    task: Annotated[str, Option(choices=("auto", CLASSIFICATION, REGRESSION))] = "auto",
    length: Annotated[int | None, Option(least=LEAST_LENGTH, most=10_000_000)] = None,
    strands: Annotated[str, Option(choices=("auto", "both", "forward"), metavar="RULE")] = "auto",
    holdout: Annotated[float, Option(least=0, most=0.5)] = 0.1,
    valid_chromosomes: NameList = None,
    test_chromosomes: NameList = None,
    epochs: Epochs = 15,
    patience: Patience = 5,
    detectors: Annotated[int, Option(least=4, most=16_384)] = 192,
    **options: Unpack[RunOptions],
) -> TrainResult:
    """Train a convolutional network on DNA, and test it on held-out sequences.

    Args:
        sequences: A table or FASTA of labelled sequences; or, with a genome, regions. Regions
            without labels are peaks, and each gets a negative of the same GC content.
        valid: The same, for early stopping. Default: a tenth of the sequences is held out.
        test: The same, for the metrics. Default: some of the sequences are held out.
        genome: FASTA or 2bit, for regions.
        negatives: Sequences or regions of class 0. All the others are then class 1.
        target: The column of labels. Default: label. In FASTA headers, any KEY of KEY=VALUE, or id;
            in a BED file without a header, name, score or signal.
        task: classification or regression; auto is regression for over ten distinct numbers.
        length: Bases that the network sees. Default: the 95th percentile of the sequences' lengths,
            or 200 for regions.
        strands: both; forward for sequences that have a direction, such as promoters; or auto to
            decide on the validation set.
        holdout: The share to test on where no test set is given. Regions are held out by
            chromosome. With 0, the metrics are the validation set's.
        valid_chromosomes: The regions on these chromosomes are the validation set.
        test_chromosomes: The regions on these chromosomes are the test set.
        detectors: Motif detectors in the first layer. The other layers grow with it.

    Returns:
        The held-out `metrics` and `predictions`, the `learning_curves`, and the `model` on the CPU.

    Warning:
        Sequences without a place are split at random, so overlapping or homologous ones make the
        metrics too high. So do negatives of another GC content: compare with `baseline:gc`.

    References:
        Alipanahi et al. (2015), Nature Biotechnology 33:831. Avsec et al. (2021), Nature Genetics
        53:354.

    Example:
        >>> result = megabase.epigenome.sequence.train("ctcf.narrowPeak", genome="hg38.2bit")
        >>> areas = result.metrics.query("metric == 'auroc'")
    """
    given = ((TRAIN, sequences), (VALID, valid), (TEST, test))
    sources = {split: source for split, source in given if source is not None}
    named = {VALID: listed(valid_chromosomes), TEST: listed(test_chromosomes)}
    chromosomes = {split: names for split, names in named.items() if names}
    for split in chromosomes:
        require(genome is not None, f"--{split}-chromosomes is for regions, with --genome.")
        require(split not in sources, f"Give --{split} or --{split}-chromosomes, not both.")
    require(
        negatives is None or (len(sources) == 1 and target is None),
        "--negatives takes the place of labels, and is split along with the positives. "
        "With --valid, --test or --target, label each sequence instead.",
    )
    shares = {
        split: share
        for split, share in ((TEST, holdout), (VALID, _VALID_SHARE))
        if share and split not in sources and split not in chromosomes
    }
    with start_run(
        [*TABLES, tables.MODEL], valid_chromosomes=named[VALID], test_chromosomes=named[TEST]
    ) as run:
        if run.settings.output is not None:
            import_library("safetensors", "Saving a model")
        with run.timed("Reading"):
            data = read_examples(run, sources, negatives, genome, length, target, task)
        strata = data.outcome.strata()
        splits = hold_out(data.table, data.codes, strata, shares, chromosomes, run.seed)
        sets = _checked_sets(data, splits)
        network = _new_network(run, data, sets, strands, detectors)
        run.begin()
        with run.timed("Training"):
            history = fit_network(network, sets[TRAIN], sets[VALID], run, epochs, patience)
        return _conclude(run, data, splits, sets, network, history.curve)


def _checked_sets(data: Examples, splits: Array) -> Sets:
    sets = {}
    for split, purpose in PURPOSES.items():
        rows = np.flatnonzero(splits == split)
        if split == TEST and not len(rows):
            notify("There is no test set. The metrics are the validation set's, so a little high.")
            continue
        require(
            len(rows) >= (_LEAST_TRAINING if split == TRAIN else 2),
            f"The {purpose} set has {plural(len(rows), 'sequence')}. Give more; a network needs "
            "some hundreds to learn from.",
        )
        outcome = data.outcome.take(rows)
        if split == TRAIN:
            absent = np.delete(data.classes, np.unique(outcome.labels)) if data.classes else ()
            require(
                not len(absent),
                f"No training sequence has the label {examples(absent)}. Spell the labels alike "
                "in all files, and remove classes of only a few sequences.",
            )
        require(
            bool(np.ptp(outcome.values, axis=1).any()),
            f"All sequences of the {purpose} set have the same label. Split them in another way.",
        )
        sets[split] = data.codes[rows], outcome
    return sets


def _new_network(
    run: Run, data: Examples, sets: Sets, strands: str, detectors: int
) -> SequenceNetwork:
    if strands == "auto":
        (train, fitted), (valid, judged) = sets[TRAIN], sets[VALID]
        has_direction, r = is_stranded(train, fitted.values, valid, judged.values)
        strands = "forward" if has_direction else "both"
        notify(
            f"The sequences' direction {'predicts' if has_direction else 'does not predict'} the "
            f"validation labels (r = {r:.2f}), so the model has --strands {strands}."
        )
    length, both = data.codes.shape[1], strands == "both"
    network = build(
        lambda: SequenceNetwork(
            length, classes=data.classes, both_strands=both, detectors=detectors
        ),
        run.seed,
    )
    needed = working_bytes(network, run.backend, training=True)
    run.require_memory(needed, "Training", "lower --length or --detectors")
    return network


def _conclude(
    run: Run,
    data: Examples,
    splits: Array,
    sets: Sets,
    network: SequenceNetwork,
    history: pd.DataFrame,
) -> TrainResult:
    judged = TEST if TEST in sets else VALID
    codes, outcome = sets[judged]
    everything = scores_of(network, data.codes[splits != TRAIN], run.backend)
    scores = {NETWORK: everything[:, splits[splits != TRAIN] == judged]}
    scores[GC_BASELINE] = _gc_scores(*sets[TRAIN], codes)
    held_out, outputs = HeldOut.independent(outcome, run.seed), list(data.classes) or ["label"]
    # As is usual for two classes, the metrics describe the positive one.
    only = 1 if len(data.classes) == 2 else None
    metrics = tables.metric_tables(held_out, scores, outputs, only)[0].assign(split=judged)
    predictions = tables.prediction_table(
        data.table.assign(split=splits)[splits != TRAIN],
        {NETWORK: everything},
        CLASSIFICATION if data.classes else REGRESSION,
        outputs,
        data.outcome.take(splits != TRAIN),
    ).drop(columns=["model", "target"], errors="ignore")
    history = history.drop(columns="seconds")
    network.cpu()
    for name, table in zip(TABLES, (metrics, predictions, history), strict=True):
        run.write_table(name, table)
    if run.settings.output is not None:
        save_network(network, run.path(tables.MODEL))
    shown = ("mcc", "auroc") if data.classes else ("r", "r2")
    main = metrics[(metrics["model"] == NETWORK) & metrics["metric"].isin(shown)]
    for row in main.itertuples():
        say(
            f"{PURPOSES[judged].capitalize()} {row.metric}: {row.value:.3f} "
            f"(95% interval {row.low:.3f} to {row.high:.3f})"
        )
    headlines = {f"{PURPOSES[split]} sequences": len(own[0]) for split, own in sets.items()}
    headlines |= dict(zip(main["metric"], main["value"], strict=True))
    run.summarise(**{name.replace(" ", "_"): value for name, value in headlines.items()})
    run.summarise(length=network.length, strands="both" if network.both_strands else "forward")
    result = TrainResult(metrics, predictions, history, network, run.record)
    ids = data.table["id"].to_numpy()[splits == judged]
    write_report(run, lambda: train_page(result, headlines, ids, sets[judged], scores, run.backend))
    return result


def _gc_scores(train: Array, outcome: Outcome, codes: Array) -> Floats:
    """What the training sequences in the same decile of GC content have, on average."""
    shares = gc_shares(train)
    edges = np.quantile(shares, np.arange(1, _GC_BINS) / _GC_BINS)
    bins = np.searchsorted(edges, shares)
    values = outcome.values
    if outcome.is_classes:
        values = (outcome.labels == np.arange(outcome.class_count)[:, None]).astype(np.float64)
    # One average sequence more in each bin keeps every probability above 0.
    sums = np.array([np.bincount(bins, own, _GC_BINS) + own.mean() for own in values])
    means = sums / (np.bincount(bins, minlength=_GC_BINS) + 1)
    own = means[:, np.searchsorted(edges, gc_shares(codes))]
    return log_odds(own) if outcome.is_classes else own
