"""The choice of device, on mock drivers and builds of PyTorch."""

import ctypes
import threading
import time
import warnings
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import typer

from megabase import ResourceError, expression
from megabase.cli.doctor import doctor
from megabase.core.notices import journal
from megabase.learning.outcomes import Outcome
from megabase.predict.models import Training, boosting
from megabase.runtime import devices, driver, local
from megabase.runtime.backend import Backend
from megabase.runtime.precision import true_float32
from megabase.runtime.start import open_run
from megabase.runtime.units import Needs
from megabase.stats.linear_models import fit_rows

TARGETS = {
    "12.6": ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"],
    "13.0": ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"],
}
P100, V100, L4, H100, B200 = (6, 0), (7, 0), (8, 9), (9, 0), (10, 0)


@pytest.fixture
def machine(monkeypatch):
    """machine(cards, the driver's CUDA, PyTorch's CUDA) mocks libcuda and torch.cuda."""

    def answering(value):
        return lambda answer, *arguments: answer.contents.__setattr__("value", value(*arguments))

    def set_up(cards, newest=13000, built="13.0"):
        library = SimpleNamespace(
            cuInit=lambda flags: 0 if cards else 100,
            cuDriverGetVersion=answering(lambda: newest),
            cuDeviceGetCount=answering(lambda: len(cards)),
            cuDeviceGet=answering(lambda index: index),
            cuDeviceGetAttribute=answering(lambda which, card: cards[card][{75: 0, 76: 1}[which]]),
        )
        with mock.patch.object(ctypes, "CDLL", return_value=library):
            driver.nvidia_driver.cache_clear()
            driver.nvidia_driver()

        def is_available():
            warnings.warn("CUDA initialization: a long story", stacklevel=1)
            return bool(cards and built) and int(built[:2]) <= newest // 1000

        monkeypatch.setattr(torch.version, "cuda", built)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "init", lambda: None)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: TARGETS[built])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "a card")

    yield set_up
    driver.nvidia_driver.cache_clear()


@pytest.mark.parametrize(
    ("card", "newest", "built", "cause", "advice"),
    [
        (V100, 13000, "13.0", "no code for a card of compute capability 7.0", "Install.*cu126"),
        (P100, 12020, "13.0", "the driver goes up to 12.2", "Install.*cu126"),
        (H100, 12080, "13.0", "the driver goes up to 12.8", "Install.*cu126"),
        (H100, 11040, "12.6", "the driver goes up to 11.4", "driver to 525.*cu126"),
        (H100, 13010, None, "a build without CUDA", "Install.*cu130"),
        (B200, 13000, "12.6", "compute capability 10.0", "Install.*cu130"),
        (B200, 12080, "13.0", "goes up to 12.8", "driver to 580.*cu130"),
        ((3, 7), 11040, "12.6", "goes up to 11.4", "No build"),
    ],
)
def test_a_card_that_cannot_be_used(machine, capsys, card, newest, built, cause, advice):
    machine([card], newest, built)
    with journal(quiet=True) as notes:
        assert [devices.resolve_device("auto") for _ in range(2)] == ["cpu"] * 2
    (notice,) = notes.notices
    with pytest.raises(ResourceError, match=f"{cause}.*{advice}"):
        devices.resolve_device("cuda")
    with pytest.raises(typer.Exit) as ending:
        doctor()
    assert ending.value.exit_code == 1
    assert cause in notice and notice.partition(". ")[2] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("cards", "newest", "built", "chosen"),
    [
        ([L4], 13000, "13.0", "cuda:0"),
        ([V100], 12020, "12.6", "cuda:0"),
        ([P100, H100], 13000, "13.0", "cuda:1"),
        ([], 13000, "13.0", "cpu"),
    ],
)
def test_auto_takes_the_first_usable_card_in_silence(machine, cards, newest, built, chosen):
    machine(cards, newest, built)
    with journal() as notes:
        assert devices.resolve_device("auto") == chosen
    assert notes.notices == []
    assert devices.usable_gpus() == [chosen] * bool(cards)


def test_cuda_that_does_not_start(machine, monkeypatch):
    machine([H100])
    monkeypatch.setattr(torch.cuda, "init", mock.Mock(side_effect=RuntimeError("unknown error")))
    assert "could not start CUDA" in devices.gpus()["cuda:0"]


@pytest.mark.parametrize(
    ("target", "is_usable"), [("compute_80", True), ("sm_80", False), ("compute_90a", False)]
)
def test_ptx_serves_later_generations(machine, monkeypatch, target, is_usable):
    machine([B200])
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: [target])
    assert bool(devices.usable_gpus()) == is_usable


@pytest.mark.parametrize(
    ("asked", "size", "used"), [("auto", 99, "cpu"), ("auto", 100, "cuda:0"), ("cuda", 1, "cuda:0")]
)
def test_only_auto_keeps_a_small_problem_on_the_cpu(machine, asked, size, used):
    machine([H100])
    with open_run("job", inputs={}, parameters={}, outputs=[], options={"device": asked}) as run:
        run.keep_small_on_cpu(size, below=100)
        assert run.backend.device == run.record["device"] == used
        assert len(run.notes.notices) == (used == "cpu")


def test_a_small_analysis_leaves_the_card_alone(machine):
    names = [f"s{index}" for index in range(12)]
    matrix = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 12)), columns=names)

    def merges():
        return expression.cluster(matrix.rename(index="g{}".format), method="ward").merges

    expected = merges()
    machine([H100])  # Any work that was sent to it would fail.
    pd.testing.assert_frame_equal(merges(), expected)


@pytest.mark.parametrize(("cores", "gigabytes", "units"), [(16, 80, 16), (128, 80, 32), (16, 4, 8)])
def test_a_gpu_run_has_a_unit_for_each_core(monkeypatch, cores, gigabytes, units):
    card = SimpleNamespace(total_memory=gigabytes << 30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    backend = Backend("cuda:0", threads=cores, memory=100 << 30)
    assert local.share_out(backend, Needs(), 500)[0] == units


def test_no_thread_gets_the_device_before_its_linear_algebra_is_loaded(monkeypatch):
    events = []

    def load(matrix):
        time.sleep(0.05)
        events.append("loaded")

    def use():
        Backend("cuda:0", threads=torch.get_num_threads()).torch_device()
        events.append("used")

    monkeypatch.setattr(devices, "_warm", set())
    monkeypatch.setattr(torch, "eye", lambda size, device: None)
    monkeypatch.setattr(torch.linalg, "cholesky_ex", load)
    threads = [threading.Thread(target=use) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert events == ["loaded", *["used"] * 4]


def test_a_device_gets_no_more_matrices_than_cusolver_takes():
    values = np.random.default_rng(0).normal(size=(26_000, 6))
    values[:, 0] = np.nan
    design = np.column_stack([np.ones(6), np.arange(6.0)])
    with mock.patch.object(torch.linalg, "eigh", wraps=torch.linalg.eigh) as eigh:
        # To megabase, any other name than "cpu" is a card's.
        found = fit_rows(values, design, backend=Backend("cpu:0"))
    assert max(len(call.args[0]) for call in eigh.call_args_list) <= 16_000
    expected = np.linalg.lstsq(design[1:], values[:, 1:].T)[0].T
    np.testing.assert_allclose(found.coefficients, expected, atol=1e-12)


def test_boosting_says_when_its_build_cannot_use_the_card(monkeypatch):
    monkeypatch.setattr(boosting.library(), "build_info", lambda: {"USE_CUDA": False})
    outcome = Outcome.of_classes(np.arange(20) % 2, 2, balanced=False)
    with journal(quiet=True) as notes:
        boosting.Boosting(Backend("cuda:0")).fit(Training(np.eye(20), outcome, 0), 1)
    assert ["pip install xgboost" in notice for notice in notes.notices] == [True]


@pytest.fixture
def default_flags():
    yield
    backends = torch.backends
    torch.set_float32_matmul_precision("highest")
    for flags in (backends, backends.cuda.matmul, backends.mkldnn.matmul):
        flags.fp32_precision = "none"
    backends.cudnn.allow_tf32, backends.cudnn.benchmark = True, False


def precision_flags():
    backends, found = torch.backends, []
    cudnn = backends.cudnn
    for read in (torch.get_float32_matmul_precision, lambda: cudnn.allow_tf32):
        try:
            found.append(read())
        except RuntimeError:
            found.append("mixed")
    newer = (backends.cuda.matmul, cudnn.conv, cudnn.rnn)
    return [*found, *(own.fp32_precision for own in newer), cudnn.deterministic, cudnn.benchmark]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (torch.backends.cudnn, "benchmark", True),
        (torch.backends.cudnn, "allow_tf32", False),
        (torch.backends.cuda.matmul, "allow_tf32", True),
        (torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        (torch.backends.cudnn.conv, "fp32_precision", "ieee"),
        (torch.backends, "fp32_precision", "tf32"),
    ],
)
def test_tf32_is_off_in_a_run_and_the_callers_flags_come_back(default_flags, owner, name, value):
    setattr(owner, name, value)
    before, first, second = precision_flags(), true_float32("cuda:0"), true_float32("cuda:1")
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert precision_flags() == ["highest", False, "ieee", "ieee", "ieee", True, False]
    assert precision_flags() == before
