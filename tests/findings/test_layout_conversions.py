import pytest
from pytest import approx

from synthetic import (
    savings,
    with_kernel,
)


@pytest.mark.parametrize(
    "name", ["void cudnn::engines_precompiled::nhwcToNchwKernel<__half>", "batched_transpose_32x32_half"]
)
def test_conversions_are_saved_whole(name):
    assert savings(with_kernel(name, 5000)) == {"layout_conversions": approx(0.2, abs=0.01)}
    assert savings(with_kernel(name, 1000)) == {}
