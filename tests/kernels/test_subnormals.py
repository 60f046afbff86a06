import platform

import numpy as np
import pytest

from megabase.kernels.nmf.cpu import _sharing


def underflows_to_zero():
    return bool((np.float32(1e-30) * np.float32(1e-10)).view(np.uint32) == 0)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 flushes")
@pytest.mark.parametrize("threads", [1, 3])
def test_the_fused_kernels_flush_and_the_caller_does_not(threads):
    seen = []
    with _sharing(threads) as share:
        share(lambda thread: seen.append(underflows_to_zero()))
    assert seen == [True] * threads
    assert not underflows_to_zero()
    with pytest.raises(KeyboardInterrupt), _sharing(threads):
        raise KeyboardInterrupt
    assert not underflows_to_zero()
