"""A fix names the library's own argument, and giving that argument works."""

import re

import pytest

from profagent._records.finding import PASTE
from support import ask

pytestmark = pytest.mark.slow

LIBRARY = """
import time, torch
class Fitter:
    def __init__(self, model, optimizer_params=None, loader_workers=0):
        self.model, self.workers = model, loader_workers
        self.optimizer = torch.optim.SGD(model.parameters(), 1e-6)
    def _loader(self, rows, workers=0):
        return torch.utils.data.DataLoader(rows, num_workers=workers)
    def fit(self, rows, held_out=None, valid_every=1):
        for step, _ in enumerate(self._loader(rows, self.workers), 1):
            self.model(torch.ones(4)).sum().backward()
            self.optimizer.step()
            if held_out is not None and step % (10 * valid_every) == 0:
                self._measure(held_out)
    def epochs(self, rows, anew):
        made = lambda: torch.utils.data.DataLoader(rows, 15, num_workers=1, worker_init_fn=lambda _: time.sleep(0.3))
        loader = made()
        for _ in range(5):
            for _ in made() if anew else loader:
                self.model(torch.ones(4)).sum().backward()
                self.optimizer.step()
        list(torch.utils.data.DataLoader(rows))
    def _measure(self, held_out):
        began = time.monotonic()
        while time.monotonic() - began < 0.3:
            with torch.no_grad():
                self.model(held_out)
"""
JOB = """
sys.path.insert(0, "{folder}")
import fitting
class Rows:
    def __len__(self): return 60
    def __getitem__(self, index): return time.sleep({sleep}) or index
{pasted}
fitting.Fitter(model, {made_with}).{call}
"""


@pytest.fixture
def first_finding(profiled, script, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "fitting.py").write_text(LIBRARY)

    def run(sleep=0.0, made_with="", call="fit(Rows())", pasted=""):
        job = JOB.format(folder=folder, sleep=sleep, made_with=made_with, call=call, pasted=pasted)
        profiled(script(job), "armed", compare=False)
        report = ask("report", "last")
        return report["findings"][0] if report["findings"] else None, report

    return run


def test_the_argument_for_workers_is_named_and_reaches_the_loader(first_finding):
    finding, _ = first_finding(sleep=0.04)
    argument = re.fullmatch(r"Set (loader_workers=(\d+)), an argument of Fitter\.", finding["fix"])
    _, report = first_finding(made_with=argument[1])
    assert report["settings"]["loader_workers"] == int(argument[2]) > 0


def test_the_argument_for_how_often_to_evaluate_is_named(first_finding):
    finding, _ = first_finding(call="fit(Rows(), torch.ones(100_000, 4))")
    assert finding["cause"] == "evaluation" and "Fitter.fit has the argument valid_every" in finding["fix"]


def test_the_line_to_paste_keeps_a_library_s_workers_and_spares_a_loader_without_any(first_finding):
    finding, _ = first_finding(call="epochs(Rows(), False)")
    assert finding["rule"] == "worker_restarts"
    _, report = first_finding(call="epochs(Rows(), False)", pasted=finding["fix"].partition(PASTE)[2])
    assert report["settings"]["persistent_workers"]
    assert "worker_restarts" not in [each["rule"] for each in report["findings"]]


@pytest.mark.thorough
def test_a_loader_that_a_library_makes_for_each_epoch_cannot_keep_its_workers(first_finding):
    finding, _ = first_finding(call="epochs(Rows(), True)")
    assert finding["rule"] == "worker_restarts" and "persistent" not in finding["fix"]
