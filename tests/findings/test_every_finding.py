"""What holds for all findings: how they are found, documented, stored, and kept apart when one fails."""

import ast
import json
import re
import shutil
import sys

import pytest

from profagent import _advice
from profagent._analysis import archived_evidence, files
from profagent._archive.runs import Run
from profagent._compare import comparison
from profagent._health.checks import CHECKS
from profagent._layout import RunFolder
from support import ROOT
from synthetic import GpuTrace, costs, healthy, report_on, with_kernel

FIRST_RELEASE = ROOT / "tests/fixtures/archive-1-gpu"
EXAMPLE = """
from collections.abc import Iterator
from .._breakdown.parts import Use
from .._breakdown.tree import Breakdown
from .advice import Advice
from .words import of_step
""" + re.search(r"## Adding advice.*?```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)[1]


def texts_in(folder):
    nodes = (node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    return {node.value for node in nodes if isinstance(node, ast.Constant)}


def test_each_rule_has_a_row_in_the_docs_and_a_test():
    table = (ROOT / "docs/findings.md").read_text().partition("## Rules")[2].partition("\n## ")[0]
    rows = set(re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", table, re.M)))) - {"rule"}
    source = "".join(path.read_text() for path in (ROOT / "agent/profagent/_advice").rglob("*.py"))
    assert set(re.findall(r'rule="(\w+)"', source)) | set(CHECKS) <= rows
    assert rows <= texts_in(ROOT / "agent/profagent/_advice") | set(CHECKS)
    assert rows - texts_in(ROOT / "tests") == set()


@pytest.fixture
def add_advice(tmp_path, monkeypatch):
    """Puts a module where advice is looked for."""

    def add(source):
        (tmp_path / "added").mkdir(exist_ok=True)
        (tmp_path / "added/added.py").write_text(source)
        monkeypatch.setattr(_advice, "__path__", [*_advice.__path__, str(tmp_path / "added")])
        _advice.advisers.cache_clear()

    yield add
    sys.modules.pop("profagent._advice.added", None)
    _advice.advisers.cache_clear()


def test_the_example_in_the_docs_works_as_one_file(add_advice, monkeypatch):
    add_advice(EXAMPLE)
    monkeypatch.delitem(_advice.advisers(), "faster_kernels")  # Its fix would leave no time for this one.
    found = costs(with_kernel("nchwToNhwcKernel").report())
    assert found == {"one_layout": pytest.approx(0.25, abs=0.01)}
    assert costs(GpuTrace().steps(healthy).report()) == {}


def test_advice_that_raises_is_named_and_the_rest_stands(add_advice):
    add_advice("def advise(job): raise KeyError('oops')")
    report = with_kernel("ampere_sgemm_nn").report()
    assert list(costs(report)) == ["fp32_without_tensor_cores"]
    assert [note for note in report["notes"] if "added" in note and "KeyError: 'oops'" in note]
    assert GpuTrace().steps(healthy).report()["verdict"] != "nothing to fix"


def older_run(tmp_path, pruned):
    folder = shutil.copytree(FIRST_RELEASE / "run", tmp_path / "run")
    if pruned:
        shutil.rmtree(folder / "step-0")
    return [Run.open(RunFolder(folder))]


@pytest.mark.parametrize("window", "ab")
@pytest.mark.parametrize("pruned", [False, True])
def test_a_run_of_the_first_release_gives_what_it_gave_then(tmp_path, window, pruned):
    then = json.loads((FIRST_RELEASE / "reports.json").read_text())[window]
    now = json.loads(json.dumps(report_on(archived_evidence.from_runs(older_run(tmp_path, pruned), window=window))))
    for report in (then, now):
        report["findings"] = {each["rule"]: each["lost_share"] for each in report["findings"]}
    if "fp32_without_tensor_cores" in then["findings"]:
        then["findings"]["fp32_without_tensor_cores"] = 0.458  # By the device's peaks, which that release did not use.
    assert now["findings"] == pytest.approx(then["findings"], abs=0.02)
    assert set(then) <= set(now)
    kept = set(then) - {"notes", "findings", "headline", "checked"}
    assert {key: now[key] for key in kept} == {key: then[key] for key in kept}
    assert (now["device_operators"] is None) == pruned


def test_an_older_run_s_cut_names_match_whole_ones_in_a_comparison(tmp_path):
    old = archived_evidence.from_runs(older_run(tmp_path, pruned=True), window="a")
    changes = comparison.compare(old, files.from_path(FIRST_RELEASE / "run/step-0/a")).operators
    assert [each.b_ms - each.a_ms for each in changes] == [0, 0]
