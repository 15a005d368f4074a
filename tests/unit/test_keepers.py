"""The line that a growth of memory is put down to."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profagent._health import leak_lines
from profagent._measure.profile import Profile
from profagent._ship import mentions, syntax
from profagent._spool import samples
from sampled import BACKWARD, MODEL, own

SOURCE = """import functools
rows = []
for name in names:
    rows.append(load(name))
def get_batch():
    batch = []
    for _ in range(8):
        batch.append(draw())
    return batch
class Meter:
    def __init__(self):
        self.values = []
        self.values.append(first)
    def update(self, value):
        {meter}
def train():
    total, history = 0, []
    for step in range(1000):
        parts = []
        loss = model(get_batch())
        loss.backward()
        parts.append(loss)
        {loop}
train()
"""


def suspects(loop="pass", meter="pass"):
    stacks = MODEL + own("<module>:24", "train:20"), BACKWARD + own("<module>:24", "train:21")
    stacks += (own("<module>:24", "train:20", "get_batch:8"),)
    record = samples.as_record([(("steps", 1, 1, stack), 1.0) for stack in stacks])
    lines = SOURCE.format(loop=loop, meter=meter).splitlines()
    record.mentions = mentions.in_file(stacks[0][-1][0], lines, syntax.tree_of(lines))
    return [(each.function, each.line) for each in leak_lines.likeliest(Profile([record]), in_workers=False)]


@pytest.mark.parametrize(
    ("line", "keeps"),
    [
        ("history.append(loss)", True),
        ("history.append({'step': step, 'out': out.detach()})", True),
        ("history += [out]", True),
        ("total += loss", True),
        ("total = total + loss * len(batch)", True),
        ("history = torch.cat([history, out])", True),
        ("history[step] = out", True),
        ("history.append(loss.item())", False),
        ("history.append({'loss': float(loss)})", False),
        ("total += loss.item() * size", False),
        ("total += size", False),
        ("history['last'] = out", False),
        ("loss = loss + other_loss", False),
    ],
)
def test_a_line_of_the_loop_is_suspected_if_it_keeps_more_than_a_number(line, keeps):
    assert suspects(loop=line) == [("train", 23)] * keeps


@pytest.mark.parametrize(
    ("line", "keeps"),
    [
        ("self.sums[name] = self.sums[name] + value", True),
        ("self.layer.register_forward_hook(lambda *_: value)", True),
        ("self.sum += value.item()", False),
        ("self.count += value", False),
    ],
)
def test_a_method_is_suspected_if_its_object_keeps_what_it_is_given(line, keeps):
    assert suspects(meter=line) == [("update", 15)] * keeps


def test_a_function_too_brief_to_be_sampled_comes_after_the_loop():
    assert suspects("total += loss", "self.values.append(value)") == [("train", 23), ("update", 15)]


@given(st.lists(st.sampled_from(SOURCE.splitlines()) | st.text(max_size=20), max_size=12))
def test_any_text_gives_only_its_own_lines(lines):
    text = [each.decode() for each in "\n".join(lines).encode(errors="replace").splitlines()]
    assert all(0 < line <= len(text) for _, (_, line, _) in mentions.in_file("t.py", text, syntax.tree_of(text)))
