import pytest
import torch
import triton
import triton.language as tl

from tests.gpu_path.harness import FAKE_DEVICE, fake_tensors, interpreted, recorded_launches

pytestmark = pytest.mark.triton


@triton.jit
def _double(values, count, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(values + at, 2 * tl.load(values + at, at < count), at < count)


def doubled(numbers):
    values = torch.tensor(numbers)
    _double[(1,)](values, len(values), BLOCK=8)
    return values


def test_the_interpreter_returns_results_and_failures():
    assert interpreted(doubled, [1.0, 2.5]) == [2, 5]
    with pytest.raises(pytest.fail.Exception, match="Traceback"):
        interpreted(doubled, "no numbers")


def test_a_recorded_launch_compiles_with_its_alignment():
    with fake_tensors(), recorded_launches() as launches:
        values = torch.empty(4096, device=FAKE_DEVICE)
        for start in (0, 0, 1):
            _double[(1,)](values[start:], 1024, BLOCK=1024)
    assert ["ld.global.v4" in launch.compile(80).ptx for launch in launches] == [True, False]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: x.index_select(0, torch.tensor([0])),
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: torch.ones(3).to(x.device),
    ],
)
def test_fake_tensors_refuse_mixed_devices_and_waiting(mistake):
    with fake_tensors(uploads=False), pytest.raises(AssertionError):
        mistake(torch.ones(3, device=FAKE_DEVICE) * torch.tensor(2.0))
