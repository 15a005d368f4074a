"""Products with a sparse matrix, as real torch records them."""

import pytest

from support import ask

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_graph_s_products_are_the_model_s_work_and_not_counted_as_dense(profiled, script, layout):
    body = f"""
        class Graph(torch.nn.Embedding):
            def spread(self):
                return torch.sparse.mm(links, self.weight)
            def loss(self, rows):
                spread = self.spread()
                return (spread[rows] * self(rows)).sum()
        links = torch.sparse_coo_tensor(torch.randint(4000, (2, 200_000)), torch.rand(200_000), (4000, 4000))
        links, model = links.coalesce().to_sparse_{layout}(), Graph(4000, 32)
        optimizer, end = torch.optim.SGD(model.parameters(), 0), time.time() + 4
        while time.time() < end:
            model.loss(torch.arange(64)).backward()
            optimizer.step()
        """
    profiled(script(body), compare=False)
    report = ask("report", "last")
    found = {each["rule"]: each for each in report["findings"]}
    assert not (report["throughput"] or {}).get("flops_per_step")
    assert ("sparse_format" in found) == (layout == "coo")
    if layout == "coo":
        assert "sparse.mm" in found["sparse_format"]["where"]["text"]
        assert not any("in spread, outside the model" in each["title"] for each in report["findings"])
