import pytest

from synthetic import (
    costs,
    with_host_work,
)


@pytest.mark.parametrize(
    ("name", "expected"), [("DataParallel", {"data_parallel": None}), ("DistributedDataParallel", {})]
)
def test_only_the_single_process_wrapper_is_named(name, expected):
    assert costs(with_host_work(f"{name}.forward", 10).report()) == expected
