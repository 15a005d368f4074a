"""Loops whose turns one call could do."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from jobs.conftest import NEWEST, python
from support import ROOT, ask

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="loops are followed from Python 3.11")

BODY = """
layers = torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(60))
class Net(torch.nn.Module):
    def forward(self, x):
        {}
        return x
net, optimizer = Net(), torch.optim.SGD(layers.parameters(), 0, fused=True)
net.layers, step, end = layers, 0, float("inf")
while time.time() < end:
    step += 1
    end = time.time() + 1.5 if step == 14 else end
    x = torch.rand(3, 8, requires_grad=True)
    y = net(x)
    {}
    y.sum().backward()
    optimizer.step()
assert sys.gettrace() is None and sys._getframe().f_trace is None
"""
WHOLE = "x = layers[0](x)"


@pytest.mark.quiet
@pytest.mark.parametrize(
    ("forward", "after", "title", "fix"),
    [
        ("x = torch.stack([each(x) for each in layers])", "", "does in 60 turns what one call could do", "baddbmm"),
        pytest.param(
            "x = sum(layers[0](x + t) for t in range(60))",
            "",
            "does in 60 turns what one call could do",
            "one batch",
            marks=pytest.mark.thorough,
        ),
        (
            "x = torch.nn.functional.linear(x, *layers[0].parameters())",
            "y = y + sum(p.square().sum() for p in layers.parameters())",
            "takes 120 weight tensors one by one",
            "weight_decay",
        ),
        pytest.param(
            WHOLE,
            "rows = [torch.autograd.grad(each, x, retain_graph=True) for each in y.flatten()]",
            "takes 24 derivatives one by one",
            "is_grads_batched",
            marks=pytest.mark.thorough,
        ),
        (
            "for t in torch.rand(60, 1): x = layers[0](x + t).sigmoid() * x.tanh()",
            "",
            "seems to compute a recurrent cell by hand, for 60 positions",
            "nn.LSTM",
        ),
        ("for each in layers: x = x + each(x)", "", None, None),
    ],
    ids=["experts", "one layer", "a penalty", "a Jacobian", "gates", "layers in a row"],
)
def test_a_loop_is_named_with_its_turns_unless_each_needs_the_one_before(profiled, script, forward, after, title, fix):
    profiled(script(BODY.format(forward, after)), compare=False)
    found = [each for each in ask("report", "last")["findings"] if each["title"].startswith("A Python loop")]
    assert [each["title"] for each in found] == [f"A Python loop {title}"] * bool(title)
    assert all(fix in each["fix"] and each["where"]["text"] == (after or forward) for each in found)


@pytest.mark.quiet
def test_a_long_recurrence_is_not_told_to_work_on_whole_tensors(profiled, script):
    profiled(script(BODY.format("for _ in range(1200): x = x.sin().cos()", "")), compare=False)
    assert ask("report", "last")["findings"][0]["fix"].startswith("Each turn needs the one before.")


def test_each_loop_gets_its_own_calls_also_inside_another(profiled, script):
    body = """
        def forward(x):
            for _ in range(5):
                for _ in range(7):
                    x = x.sin().cos()
                x = x.exp()
            return x
        model.forward = lambda x: forward(x @ model.weight)
        train(14)
        """
    (file,) = Path(profiled(script(body)).status["path"]).glob("work/**/*.json")
    assert [each[2:4] for each in json.loads(file.read_text())["loops"]] == [[5, 75], [7, 70]]


def test_loops_without_operators_leave_the_window_its_room(profiled, script):
    loops = "".join(f"def plain{number}():\n    for _ in range(1000): pass\n" for number in range(80))
    calls = "; ".join(f"plain{number}()" for number in range(80))
    body = f"{loops}def before(*_):\n    {calls}\nmodel.register_forward_pre_hook(before)\ntrain(14)"
    assert list(Path(profiled(script(body)).status["path"]).glob("work/*.json"))


def test_a_job_s_own_trace_function_stays(profiled, script):
    assert profiled(script("own = lambda *_: None\nsys.settrace(own)\ntrain(14)\nassert sys.gettrace() is own")).traces


WITHOUT_TORCH = f"""
import sys
sys.path.insert(0, {str(ROOT / "agent/profagent")!r})
from _probe import loop_marks
def shield(function): return function
shield.uncompiled = shield
def step():
    for outer in range(4):
        for inner in range(5):
            try:
                1 / inner
            except ZeroDivisionError:
                continue
    [each for each in range(7)]
    sum(each for each in range(9))
    for _ in range(10**6): pass
loops, marks = loop_marks.LoopMarks(shield), []
loops.is_users = dict.fromkeys([loop_marks.__file__], False)
loops.start(marks.append)
step()
loops.finish()
*counted, endless = (each.split()[-2:] for each in marks if each.startswith(loop_marks.TOTAL_MARK))
print(*map("/".join, counted), int(endless[1]) < 10**5, len(marks) < 200, sys.gettrace())
"""


@pytest.mark.parametrize("release", [None, NEWEST])
def test_turns_are_counted_alike_in_each_python_and_only_up_to_a_limit(release):
    command = [python(release) if release else sys.executable, "-c", WITHOUT_TORCH]
    assert subprocess.check_output(command, text=True) == "5/20 4/4 7/7 9/9 True True None\n"


@pytest.mark.slow
def test_what_the_job_traces_or_transforms_meanwhile_gets_no_marks(profiled, script):
    body = """
        def looping(x):
            for _ in range(5):
                x = x.sin()
            return x
        class Looping(torch.nn.Module):
            forward = staticmethod(looping)
        optimizer = train(11)
        print(str(torch.jit.trace(looping, torch.ones(2), check_trace=False).graph).count("profiler"))
        print(torch.fx.symbolic_trace(looping).code, torch.vmap(torch.func.grad(looping))(torch.ones(2)))
        print(torch.export.export(Looping(), (torch.ones(2),)).graph)
        print(torch.compile(looping, backend='eager', fullgraph=True)(torch.ones(2)))
        train(3, optimizer)
        """
    outcome = profiled(script(body, compiler=True))
    assert outcome.status["ranks"][0]["steps"] == 14 and not outcome.reason
