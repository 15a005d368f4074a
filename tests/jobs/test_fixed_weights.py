"""Real jobs in which some weights do not learn."""

import pytest

from support import ask

pytestmark = pytest.mark.quiet

LAYERS = """
from torch import nn
front, head = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4))), nn.Linear(512, 2)
"""
ATTACK = """
x, optimizer = torch.zeros(1024, 512, requires_grad=True), None
front(x).sum().backward()  # Leaves gradients behind.
{setup}
optimizer = optimizer or torch.optim.SGD([x], 1e-6)
for _ in range(30):
    optimizer.zero_grad()
    front(x).sum().backward()
    optimizer.step()
"""
TEACHER = """
x, optimizer = torch.ones(1024, 512), torch.optim.SGD(head.parameters(), 1e-6)
front.eval()
for _ in range(30):
    (front(x)[:, :2] - head(x)).sum().backward()
    optimizer.step()
"""
EPOCHS = """
class RandomShift:
    def __call__(self, rows): return time.sleep(0.02) or torch.stack(rows)
model = nn.Sequential(front.requires_grad_(False), head)
{setup}
optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 1e-6)
loader = torch.utils.data.DataLoader(torch.ones(1024 * 8, 512), 1024, collate_fn={collate})
for _ in range(5):
    for x in loader:
        model(x).sum().backward()
        optimizer.step()
"""


def finding(rule):
    return next((each for each in ask("report", "last")["findings"] if each["rule"] == rule), None)


@pytest.mark.parametrize(
    ("setup", "is_found"),
    [
        ("front.eval()", True),
        pytest.param("", True, marks=pytest.mark.thorough),
        ("optimizer = torch.optim.SGD([x], 1e-6); optimizer.zero_grad = front.zero_grad", False),
        pytest.param("front.eval().requires_grad_(False)", False, marks=pytest.mark.thorough),
        pytest.param("optimizer = torch.optim.SGD(front.eval().parameters(), 1e-6)", False, marks=pytest.mark.thorough),
    ],
    ids=["in eval mode", "nothing clears them", "perhaps updated by hand", "frozen", "trained in eval mode"],
)
def test_gradients_of_weights_that_nothing_updates(profiled, script, setup, is_found):
    profiled(script(LAYERS + ATTACK.format(setup=setup)), compare=False)
    found = finding("unused_gradients")
    assert found["where"]["text"].startswith("front, head =") if is_found else found is None
    assert not found or "no_grad" not in found["fix"]


def test_a_teacher_needs_no_backward_pass_at_all(profiled, script):
    profiled(script(LAYERS + TEACHER), compare=False)
    found = finding("unused_gradients")
    assert "torch.no_grad()" in found["fix"] and found["step_share"] > 0.4


@pytest.mark.parametrize(
    ("setup", "collate", "is_found"),
    [
        ("", "None", True),
        pytest.param("front[0].requires_grad_()", "None", False, marks=pytest.mark.thorough),
        ("", "RandomShift()", False),
    ],
    ids=["a frozen front", "gradients pass through it", "augmented"],
)
def test_frozen_layers_that_see_the_same_inputs_in_each_epoch(profiled, script, setup, collate, is_found):
    profiled(script(LAYERS + EPOCHS.format(setup=setup, collate=collate)), compare=False)
    found = finding("frozen_layers")
    assert "each of 5 epochs" in found["title"] if is_found else found is None


def test_a_job_that_only_reads_gradients_must_keep_some(profiled, script):
    body = "front.eval()\nfor _ in range(30): front(torch.ones(1024, 512)).sum().backward()"
    profiled(script(LAYERS + body), compare=False)
    assert ".requires_grad_(True)" in finding("unused_gradients")["fix"]


@pytest.mark.parametrize("cut", ["", ".detach()"])
def test_a_generator_s_gradients_from_the_discriminator_s_loss_are_needless(profiled, script, cut):
    body = f"""
        maker, judge, end = torch.nn.Linear(512, 512), torch.nn.Linear(512, 128), time.time() + 2
        for_maker, for_judge = (torch.optim.SGD(each.parameters(), 0) for each in (maker, judge))
        while time.time() < end:
            for_judge.zero_grad()
            judge(maker(torch.ones(256, 512)){cut}).mean().backward()  # first
            for_judge.step()
            for_maker.zero_grad()
            judge(maker(torch.ones(256, 512))).mean().backward()
            for_maker.step()
        """
    profiled(script(body), compare=False)
    found = [each for each in ask("report", "last")["findings"] if each["rule"] == "unused_gradients"]
    assert ["# first" in each["where"]["text"] for each in found] == [True] * (not cut)


def test_weights_that_act_inside_a_model_need_the_pass_through_it(profiled, script):
    body = """
        gates, end = torch.ones(512, requires_grad=True), time.time() + 2
        class Searched(torch.nn.Linear):
            def forward(self, x): return super().forward(x * gates)
        net = Searched(512, 512)
        optimizers = torch.optim.SGD([gates], 0), torch.optim.SGD(net.parameters(), 0)
        while time.time() < end:
            for optimizer in optimizers:
                optimizer.zero_grad()
                net(torch.ones(256, 512)).mean().backward()
                optimizer.step()
        """
    profiled(script(body), compare=False)
    assert [each for each in ask("report", "last")["findings"] if "detach()" in each["fix"]] == []


@pytest.mark.parametrize("rows", [1, 64])
def test_a_fixed_model_that_a_step_calls_for_one_item_after_another(profiled, script, rows):
    body = f"""
        learner, target, end = torch.nn.Linear(64, 4), torch.nn.Linear(64, 4), time.time() + 3
        optimizer, x = torch.optim.SGD(learner.parameters(), 0), torch.ones(64, {rows}, 64)
        while time.time() < end:
            with torch.no_grad():
                wanted = [target(each).max() for each in x]
            (learner(x[:, 0]).sum() - sum(wanted)).backward()
            optimizer.step()
        """
    profiled(script(body), compare=False)
    found = [each for each in ask("report", "last")["findings"] if "64 times" in each["title"]]
    assert ["target(each)" in each["where"]["text"] for each in found] == [True] * (rows == 1)
