import numpy as np
import pytest

from megabase import predict
from megabase.simulate.outcomes import simulate_courses, simulate_patients

CLASSES = {"target": "subtype"}
TASKS = {"classes": CLASSES, "drugs": {"target": "drug_a,drug_b"}}
TASKS["survival"] = {"target": "years", "event": "event", "clinical": "age"}


@pytest.fixture(scope="module")
def patients(full_size):
    return simulate_patients(
        **({"samples": 500, "genes": 5000} if full_size else {"samples": 80, "genes": 20})
    )


@pytest.fixture
def on_both(device, timed, full_size):
    def run(work, cohort, **options):
        options |= {"samples": cohort.samples, "quiet": True}
        options |= {} if full_size else {"holdout": 0.4, "inner_folds": 2, "threads": 1}

        def on(**where):
            return predict.train(cohort.blocks["expression"], **options, **where)

        work = f"predict train, {work}"
        expected = timed(work, "CPU", lambda: on(device="cpu"))
        return timed(work, device, lambda: on(device=device, kernels="reference")), expected

    return run


@pytest.mark.parametrize(
    ("model", "task"),
    [*(("elastic-net", task) for task in TASKS), ("linear-svm", "classes"), ("rbf-svm", "drugs")],
)
def test_convex_models(on_both, patients, model, task):
    results = on_both(f"{model}, {task}", patients, model=model, **TASKS[task])
    ours, expected = (result.predictions.select_dtypes("float") for result in results)
    # Tuning may settle a near tie between neighbouring penalties either way.
    assert np.median(np.abs(ours - expected)) < 5e-3
    np.testing.assert_allclose(ours, expected, atol=0.3)


@pytest.mark.parametrize("model", ["mlp", "cnn", "rnn"])
def test_networks(on_both, patients, model):
    cohort, options = patients, {**CLASSES, "top": 20}
    if model == "rnn":
        cohort, options = (
            simulate_courses(),
            {"target": "order", "subject": "patient", "time": "day"},
        )
    ours, expected = (
        result.metrics.query("metric == 'auroc'")["value"].iloc[0]
        for result in on_both(model, cohort, model=model, **options)
    )
    assert expected > 0.8
    assert ours == pytest.approx(expected, abs=0.03)
