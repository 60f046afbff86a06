"""Prediction on real cohorts, with their stored folds and the default options."""

import numpy as np
import pandas as pd
import pytest

from megabase import predict


def read(path):
    return pd.read_csv(path, sep="\t", index_col=0)


def train(data, cohort, blocks, metric, **options):
    folder = data / "expression" / cohort
    matrices = [folder / f"{block}.tsv.gz" for block in blocks]
    result = predict.train(
        matrices, samples=folder / "samples.tsv", threads=1, quiet=True, **options
    )
    rows = result.metrics[result.metrics["metric"] == metric]
    print(f"\n{cohort}:\n{rows.round(3).to_string(index=False)}")
    return result, rows.set_index("model")["value"]


def test_leukaemia_subtypes(data):
    options = {"target": "subtype", "folds": "fold_subtype"}
    _, values = train(data, "all_leukemia", ["expression"], "balanced_accuracy", **options)
    assert values["elastic-net"] >= 0.85


def test_abl1_marks_bcr_abl(data):
    options = {"target": "bcr_abl", "folds": "fold_bcr_abl"}
    result, _ = train(data, "all_leukemia", ["expression"], "balanced_accuracy", **options)
    symbols = read(data / "expression" / "all_leukemia" / "probes.tsv.gz").iloc[:, 0]
    top = list(symbols[result.biomarkers["feature"][:5]])
    print(top)
    assert "ABL1" in top


@pytest.mark.slow
def test_pam50_from_three_omics(data):
    blocks, options = ["mrna", "mirna", "methylation"], {"target": "pam50", "folds": "fold"}
    _, values = train(data, "tcga_brca_multiomics", blocks, "balanced_accuracy", **options)
    assert values["elastic-net"] >= 0.75


@pytest.mark.slow
def test_drug_response(data):
    drugs = "Methotrexate,RDEA119,PD-0325901,CI-1040,AZD6244,Nilotinib,Axitinib"
    blocks = ["expression", "copy_number", "mutation"]
    options = {"target": drugs, "folds": "fold", "baseline": "tissue"}
    _, values = train(data, "gdsc_drug_response", blocks, "r", **options)
    assert values["baseline:tissue"] == pytest.approx(0.345, abs=0.003)
    assert values["elastic-net"] >= 0.49


@pytest.mark.slow
def test_breast_survival(data):
    options = {"target": "time_years", "event": "event", "folds": "fold"}
    _, values = train(data, "breast_survival", ["expression"], "concordance", **options)
    assert values["elastic-net"] >= 0.67


def test_cox_against_coxph(data):
    folder = data / "expression" / "tcga_acc_multiomics"
    table = read(folder / "samples.tsv")[["os_days", "os_event", "age", "sex", "c1a_c1b"]].dropna()
    rows = np.c_[table["age"], table["sex"] == "male", table["c1a_c1b"] == "C1B"]
    fitted = predict.ElasticNetCox(0).fit(rows, table[["os_days", "os_event"]])
    error = np.abs(fitted.coef_ - read(folder / "ref_coxph.tsv")["coef"]).max()
    print(f"\ncoxph: {error:.1e}")
    assert error < 1e-3


def test_cox_against_glmnet(data):
    folder = data / "expression" / "breast_survival"
    rows = read(folder / "expression.tsv.gz").T
    outcome = read(folder / "samples.tsv").loc[rows.index, ["time_years", "event"]]
    reference = read(folder / "ref_glmnet_cox_coef.tsv").reindex(rows.columns, fill_value=0)
    for name, expected in reference.items():
        fitted = predict.ElasticNetCox(float(name.removeprefix("lambda_"))).fit(rows, outcome)
        error = np.abs(fitted.coef_ - expected).max()
        print(f"\nglmnet, {name}: {error:.1e}")
        assert error < 1e-3
