import pytest

from synthetic import (
    logged,
    savings,
    with_kernel,
)


@pytest.mark.parametrize(
    ("hosts", "facts", "rule"),
    [
        (2, {"fabric": "unused"}, "nccl_over_sockets"),
        (2, {"variables": {"NCCL_IB_DISABLE": "1"}}, "nccl_over_sockets"),
        (2, {"fabric": "used"}, "exposed_communication"),
        (2, {"fabric": "none"}, "exposed_communication"),
        (1, {"fabric": "unused"}, "exposed_communication"),
    ],
)
def test_it_takes_several_nodes_with_a_faster_network(hosts, facts, rule):
    assert list(
        savings(logged(with_kernel("ncclDevKernel_AllReduce"), ranks=2, hosts=hosts, backend="nccl", **facts))
    ) == [rule]
