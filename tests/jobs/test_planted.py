"""A cause planted in a real job is the report's first finding."""

import pytest

from support import ROOT, ask

pytestmark = pytest.mark.quiet
BY_THE_MACHINE = ("fp32_on_cpus", "idle_cores")  # Whether they apply depends on the CPU that runs the test.


@pytest.mark.parametrize(
    ("plant", "expected"),
    [
        ("slow-loader", ("loader_starvation", "input", [0, 1])),
        pytest.param("slow-rank", ("straggler", "compute", [1]), marks=pytest.mark.thorough),
        pytest.param("long-checkpoint", ("pauses", "checkpoint", [0]), marks=pytest.mark.thorough),
        ("none", None),
    ],
)
def test_the_first_finding_names_the_planted_cause_and_rank(profiled, plant, expected):
    command = [
        "torchrun",
        "--standalone",
        "--nproc-per-node=2",
        ROOT / "examples/train.py",
        "--steps=20",
        f"--plant={plant}",
    ]
    profiled(command, compare=False)
    report = ask("report", "last")
    stalls = [each for each in report["findings"] if each["rule"] not in BY_THE_MACHINE]
    assert [(each["rule"], each["cause"], each["ranks"]) for each in stalls] == ([expected] if expected else [])
    assert report["verdict"] in (("findings",) if report["findings"] else ("nothing to fix", "no large stall"))


@pytest.mark.thorough
def test_a_slow_loader_on_one_rank_is_a_straggler_by_input(profiled, script):
    command = script(
        """
        torch.distributed.init_process_group("gloo")
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 12
            def __getitem__(self, index):
                time.sleep(0.1 * (torch.distributed.get_rank() == 0))
                return torch.ones(4)
        ddp, optimizer = torch.nn.parallel.DistributedDataParallel(model), torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in torch.utils.data.DataLoader(Data()):
            ddp(batch).sum().backward()
            optimizer.step()
        """,
        compiler=True,
    )
    profiled(["torchrun", "--standalone", "--nproc-per-node=2", command[1]], compare=False)
    (finding,) = ask("report", "last")["findings"]
    assert (finding["rule"], finding["cause"], finding["ranks"]) == ("straggler", "input", [0])
    assert finding["step_share"] > 0.8 and "Set num_workers=" in finding["fix"]


@pytest.mark.thorough
def test_one_rank_s_slow_batch_is_the_loader_s_cost_on_the_other_rank_too(profiled, script):
    body = """
        torch.distributed.init_process_group("gloo")
        rank = torch.distributed.get_rank()
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 130
            def __getitem__(self, index):
                time.sleep(0.6 * (index % 40 == 15 + 20 * rank))
                return torch.ones(8, 4)
        ddp, optimizer = torch.nn.parallel.DistributedDataParallel(model), torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in torch.utils.data.DataLoader(Data(), None, num_workers=2):
            ddp(batch).sum().backward()
            time.sleep(0.03)
            optimizer.step()
        """
    profiled(["torchrun", "--standalone", "--nproc-per-node=2", script(body, compiler=True)[1]], compare=False)
    (finding,) = [each for each in ask("report", "last")["findings"] if each["cause"] == "input"]
    assert "prefetch_factor=" in finding["fix"] and "for one whose batch is later" in finding["message"]


def test_recompilation_is_found_from_the_step_log(profiled, script):
    body = """
        torch._dynamo.config.recompile_limit = 64
        deep = torch.compile(torch.nn.Sequential(*[model] * 20), backend="aot_eager", dynamic=False)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(40):
            deep(torch.ones(1 + step // 6, 4)).sum().backward()
            optimizer.step()
        """
    profiled(script(body, compiler=True), compare=False)
    assert ask("report", "last")["findings"][0]["rule"] == "recompilation"
