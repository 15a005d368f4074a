"""What holds for all findings: how they are found, documented, stored, and kept apart when one fails."""

import importlib
import json
import re
import shutil
import sys

import pytest

from profagent import _findings
from profagent._analysis import compare, evidence, files, reduce, remeasure
from profagent._archive.runs import Run
from profagent._layout import RunFolder
from support import ROOT
from synthetic import GpuTrace, costs, healthy, report_on, with_kernel

DOCS = (ROOT / "docs/findings.md").read_text()
ROWS = dict(
    re.findall(r"^\| `(\w+)` \|(.*)", DOCS.partition("## Rules")[2].partition("\n## ")[0].partition("|---")[2], re.M)
)
RULES = sorted(rule.name for rule in _findings.rules())
FIRST_RELEASE = ROOT / "tests/fixtures/archive-1-gpu"


def test_each_finding_has_a_row_in_the_docs_and_a_test_file():
    tested = {path.stem.removeprefix("test_") for path in ROOT.glob("tests/findings/test_*.py")} - {"every_finding"}
    assert sorted(ROWS) == RULES == sorted(tested)


@pytest.mark.parametrize("rule", RULES)
def test_the_docs_give_a_finding_s_thresholds(rule):
    constants = vars(importlib.import_module(f"profagent._findings.{rule}"))
    shares = [f"{value:.0%}" for name, value in constants.items() if name.isupper() and "SHARE" in name]
    seconds = [f"{value:g} s" for name, value in constants.items() if name.endswith("_SECONDS")]
    assert [figure for figure in shares + seconds if not re.search(rf"(?<!\d){figure}", ROWS[rule])] == []


@pytest.fixture
def add_finding(tmp_path, monkeypatch):
    """Puts a module where findings are looked for."""

    def add(source):
        (tmp_path / "added").mkdir(exist_ok=True)
        (tmp_path / "added/added.py").write_text(source)
        monkeypatch.setattr(_findings, "__path__", [*_findings.__path__, str(tmp_path / "added")])
        _findings.rules.cache_clear()

    yield add
    sys.modules.pop("profagent._findings.added", None)
    _findings.rules.cache_clear()


EXAMPLE = """
from .._measure.summary import Cost
from .._traces.table import Kind
from ._finding import cost_share, in_every_step, of_step
from .._measure.evidence import Evidence
from .._measure.window import Window
from ._finding import Finding
""" + re.search(r"## Adding a finding.*?```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)[1]


def test_the_example_in_the_docs_works_as_one_file(add_finding):
    add_finding(EXAMPLE)
    assert costs(with_kernel("upsample_bicubicKernel").report()) == {"added": pytest.approx(0.5, abs=0.01)}
    assert costs(GpuTrace().steps(healthy).report()) == {}


@pytest.mark.parametrize("function", ["measure", "judge"])
def test_a_finding_that_raises_is_named_and_the_others_stand(add_finding, function):
    add_finding(f"{EXAMPLE}\ndef {function}(_): raise KeyError('oops')")
    report = with_kernel("ampere_sgemm_nn").report()
    assert list(costs(report)) == ["fp32_without_tensor_cores"]
    assert report["notes"] == ["The rule added failed, and was left out (KeyError: 'oops')."]
    assert GpuTrace().steps(healthy).report()["verdict"] == "cannot tell"


def older_run(tmp_path, pruned):
    folder = shutil.copytree(FIRST_RELEASE / "run", tmp_path / "run")
    if pruned:
        shutil.rmtree(folder / "step-0")
    return [Run.open(RunFolder(folder))]


@pytest.mark.parametrize("window", "ab")
@pytest.mark.parametrize("pruned", [False, True])
def test_a_run_of_the_first_release_gives_what_it_gave_then(tmp_path, window, pruned):
    then = json.loads((FIRST_RELEASE / "reports.json").read_text())[window]
    now = json.loads(json.dumps(report_on(evidence.from_runs(older_run(tmp_path, pruned), window=window))))
    for finding in then["findings"] + now["findings"]:
        assert finding.pop("message")  # Its wording may change.
        assert finding.pop("where", None) is None
        finding.pop("expected_step_ms", None)
    assert {key: now[key] for key in then if key != "notes"} == {key: then[key] for key in then if key != "notes"}
    assert (now["device_operators"] is None, any("Not checked" in note for note in now["notes"])) == (pruned, pruned)


@pytest.mark.parametrize("pruned", [False, True])
def test_a_new_finding_is_measured_from_an_older_run_s_traces_or_said_to_be_unchecked(tmp_path, add_finding, pruned):
    add_finding(EXAMPLE.replace("upsample_bicubic", "sgemm"))
    report = report_on(evidence.from_runs(older_run(tmp_path, pruned), window="a"))
    assert ("added" in costs(report), any("Not checked: added" in note for note in report["notes"])) == (
        not pruned,
        pruned,
    )


def test_a_section_of_another_version_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules["profagent._findings.pageable_copies"].Measured, "VERSION", 2)
    runs = older_run(tmp_path, pruned=False)
    assert "pageable_copies" in costs(report_on(evidence.from_runs(runs, window="a")))
    monkeypatch.setattr(remeasure, "MAX_PACKED_BYTES", 0)
    assert "pageable_copies" not in costs(report_on(evidence.from_runs(runs, window="a")))


@pytest.mark.parametrize("window", "ab")
def test_new_summaries_keep_the_keys_that_the_first_release_reads(window):
    then = json.loads((FIRST_RELEASE / f"run/summaries/0.{window}.rank0.json").read_text())
    now = reduce.summarise(files.read_file(next(FIRST_RELEASE.glob(f"run/step-0/{window}/*")))[0])
    assert (now.costs, now.data_parallel) == (pytest.approx(then["costs"], rel=0.01), then["data_parallel"])


def test_an_older_run_s_cut_names_match_whole_ones_in_a_comparison(tmp_path):
    old = evidence.from_runs(older_run(tmp_path, pruned=True), window="a")
    changes = compare.compare(old, files.from_path(FIRST_RELEASE / "run/step-0/a")).operators
    assert [each.b_ms - each.a_ms for each in changes] == [0, 0]
