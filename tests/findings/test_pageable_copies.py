import pytest
from pytest import approx

from synthetic import (
    UPLOAD,
    GpuTrace,
    costs,
    healthy,
)


@pytest.mark.parametrize(("length", "expected"), [(8000, {"pageable_copies": approx(0.28, abs=0.02)}), (1000, {})])
def test_an_upload_must_take_a_notable_share(length, expected):
    assert costs(GpuTrace().steps(lambda t: (t.launch(length, *UPLOAD, blocks=True), healthy(t))).report()) == expected
