"""Scoring sequences, regions and variants with a trained network."""

import copy
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Array, Floats
from megabase.core.errors import plural, require, require_choice
from megabase.core.notices import notify, say
from megabase.core.options import Input, Option
from megabase.epigenome.sequence._score.staging import Rows, stage_sequences, stage_variants
from megabase.epigenome.sequence.bases import LETTERS
from megabase.epigenome.sequence.fitting import (
    Scorer,
    importance,
    on_device,
    score_of,
    scores_of,
    working_bytes,
)
from megabase.epigenome.sequence.network import (
    FORMAT,
    SequenceNetwork,
    load_network,
    save_network,
    settings_of,
)
from megabase.epigenome.sequence.regions import Genome
from megabase.epigenome.sequence.report import sequences_page, variants_page
from megabase.epigenome.sequence.results import ScoreResult
from megabase.io.genome.sequences import input_kind
from megabase.io.tables.table import Source, describe
from megabase.learning.tables import class_columns
from megabase.learning.training import weights_of
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.backend import Backend
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.runtime.units import Needs, Part, StagedArray

SCORES, MUTAGENESIS = "scores.tsv", "mutagenesis.tsv"
_BYTES_A_BASE = 300
_UNIT_BYTES = 32 << 20


@dataclass(frozen=True)
class _Block:
    name: str
    size: int
    model: Path
    codes: StagedArray
    output: int
    mutagenesis: bool

    def run(self, backend: Backend, part: Part) -> None:
        scorer = Scorer(on_device(load_network(self.model), backend), self.output, backend)
        codes = self.codes.read()
        if codes.ndim == 3:
            part.save_array("scores", _allele_scores(scorer, codes))
            return
        part.save_array("scores", scores_of(scorer.network, codes, backend))
        if self.mutagenesis:
            part.save_array("changes", np.array([*map(scorer.mutagenesis, codes)], np.float32))


@analysis("epigenome sequence score", scales=True, without=("kernels", "seed"))
def score(
    model: Annotated[str | os.PathLike[str] | SequenceNetwork, Input()],
    source: Annotated[Source, Input()],
    *,
    genome: Annotated[Genome | None, Input()] = None,
    regions: Annotated[Source | None, Input()] = None,
    mutagenesis: bool = False,
    target: Annotated[str | None, Option(metavar="CLASS")] = None,
    **options: Unpack[RunOptions],
) -> ScoreResult:
    """Score sequences, regions or variants, and map each base's importance.

    The three kinds of input are told apart by their content.

    Args:
        model: The folder that sequence train wrote. In Python, also its network.
        source: Sequences (FASTA or a table), regions (BED or peaks) or variants (VCF, or a table
            with chrom, pos, ref and alt).
        genome: FASTA or 2bit, for regions and variants.
        regions: Score each variant where it lies in these regions' windows, and not at the centre
            of a window of its own.
        mutagenesis: Also score every substitution of every base of the sequences or regions.
        target: The class whose log odds are the score. Default: the last.

    Returns:
        The `scores` in the input's order, and with `mutagenesis` a row for each base.

    Warning:
        An effect is the network's prediction for the cells and the assay that it was trained on. It
        has no p-value, and nothing outside the window counts.

    References:
        Zhou and Troyanskaya (2015), Nature Methods 12:931. Tan, Abecasis and Kang (2015),
        Bioinformatics 31:2202.

    Example:
        >>> result = megabase.epigenome.sequence.score("ctcf", "variants.vcf", genome="hg38.2bit")
        >>> losses = result.scores.nsmallest(10, "effect")
    """
    if isinstance(model, SequenceNetwork):
        network = copy.deepcopy(model).eval()
        identity: object = [settings_of(network), *weights_of(network).values()]
    else:
        network, identity = load_network(model), FORMAT.as_input(model)
    with start_run([SCORES, *([MUTAGENESIS] if mutagenesis else [])], model=identity) as run:
        output = _output(network, target)
        kind = _checked_kind(source, genome, regions, mutagenesis)
        with run.timed("Reading"):
            if kind == "variants" and genome is not None:
                staged = stage_variants(run, source, genome, regions, network)
            else:
                staged = stage_sequences(run, source, genome, network, mutagenesis=mutagenesis)
        parts = _run_blocks(run, network, staged, output, mutagenesis)
        scores = np.concatenate([part.array("scores") for part in parts], axis=1)
        if kind == "variants":
            columns = {"ref_score": scores[0], "alt_score": scores[1]}
            table = staged.table.assign(**columns, effect=scores[1] - scores[0])
        else:
            columns = class_columns(scores, network.classes) if network.classes else {}
            table = staged.table.assign(score=score_of(scores, output), **columns)
        changes = _mutagenesis_table(staged, parts) if mutagenesis else None
        result = ScoreResult(
            table.sort_index(kind="stable").reset_index(drop=True), changes, run.record
        )
        run.write_table(SCORES, result.scores)
        if changes is not None:
            run.write_table(MUTAGENESIS, changes)
        count = table.index.nunique()
        run.summarise(**{kind: count})
        say(f"Scored {plural(count, kind.removesuffix('s'))}.")
        page = variants_page if kind == "variants" else sequences_page
        scorer = Scorer(on_device(network, run.backend), output, run.backend)
        write_report(run, lambda: page(run.record, table, staged.codes, scorer))
        return result


def _output(network: SequenceNetwork, target: str | None) -> int:
    classes = network.classes
    if target is None:
        if len(classes) > 2:
            notify(f"Scores are the log odds of {classes[-1]!r}. Choose a class with --target.")
        return len(classes) - 1
    require(bool(classes), "This model predicts a quantity, so there is no class for --target.")
    require_choice("--target", target, classes)
    return classes.index(target)


def _checked_kind(
    source: Source, genome: Genome | None, regions: Source | None, mutagenesis: bool
) -> str:
    kind = input_kind(source)
    holds = f"{describe(source, 'input')} holds {kind}"
    require(kind == "sequences" or genome is not None, f"{holds}. Give --genome.")
    require(kind != "sequences" or genome is None, f"{holds}, which need no --genome. Drop it.")
    require(kind == "variants" or regions is None, f"{holds}, and --regions is for variants.")
    require(kind != "variants" or not mutagenesis, f"{holds}, which --mutagenesis is not for.")
    return kind


def _run_blocks(
    run: Run, network: SequenceNetwork, staged: Rows, output: int, mutagenesis: bool
) -> list[Part]:
    if mutagenesis:
        needed = len(staged.table) * network.length * _BYTES_A_BASE
        run.require_memory(needed, "The mutagenesis table", "score fewer sequences at a time")
    model = run.scratch / "model"
    if not model.exists():  # A resumed run has it already.
        save_network(network, model)
    units = [
        _Block(f"block-{number}", count, model, codes, output, mutagenesis)
        for number, (codes, count) in enumerate(staged.blocks)
    ]
    needed = _UNIT_BYTES + working_bytes(network, run.backend, training=False)
    # cuDNN's settings are the whole process's, so blocks take turns on a GPU.
    return run.map("Scoring", units, Needs(unit=needed, alone=not run.backend.on_cpu))


def _allele_scores(scorer: Scorer, codes: Array) -> Floats:
    """The reference's scores, and the mean over the other allele's two windows."""
    reference, other = scorer(codes[0]), scorer(codes[1])
    is_moved = (codes[1] != codes[2]).any(axis=1)
    if is_moved.any():
        other[is_moved] = (other[is_moved] + scorer(codes[2, is_moved])) / 2
    return np.stack([reference, other])


def _mutagenesis_table(staged: Rows, parts: list[Part]) -> pd.DataFrame:
    """A row for each known base, in the direction in which the network reads."""
    codes = np.concatenate([block.load() for block, _ in staged.blocks])
    changes = np.concatenate([part.array("changes") for part in parts])
    row, place = np.nonzero(codes < 4)
    table = staged.table
    columns = {"id": table["id"].to_numpy()[row], "position": place + 1}
    if "chrom" in table:
        chrom, start, end, strand = (table[name].to_numpy()[row] for name in table.columns[1:])
        columns |= {"chrom": chrom, "pos": np.where(strand == "-", end - place, start + place + 1)}
        columns["strand"] = strand
    columns["base"] = LETTERS[codes[row, place]]
    columns |= dict(zip("ACGT", changes[row, :, place].T, strict=True))
    return pd.DataFrame(columns | {"importance": importance(changes)[row, place]})
