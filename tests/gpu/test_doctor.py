import json
import sys
import tarfile

import pytest

from support import profagent


@pytest.mark.quiet
@pytest.mark.thorough
def test_a_gpu_is_qualified_and_the_bundle_holds_no_secret(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("SITE_TOKEN", "hunter2-token")
    bundle = tmp_path / "bundle.tar.gz"
    done = profagent("doctor", "--gpu", "--python", gpu.python, "--bundle", bundle, "--json", check=False)
    checks = json.loads(done.stdout)["checks"]
    assert ([each for each in checks if each["state"] == "fault"], len(checks), done.returncode) == ([], 21, 0)
    with tarfile.open(bundle) as archive:
        files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    assert "profagent-gpu/starved.report.json" in files and any("/healthy/" in name for name in files)
    assert not [name for name, data in files.items() if b"hunter2" in data]


def test_a_python_without_a_gpu_is_a_fault_with_a_fix(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = profagent("doctor", "--gpu", "--python", sys.executable, "--json", check=False)
    (check,) = json.loads(done.stdout)["checks"]
    assert (done.returncode, check["state"]) == (1, "fault") and "--python" in check["fix"]


def test_no_file_is_overwritten_by_a_bundle(tmp_path):
    (mine := tmp_path / "mine").write_text("mine")
    assert profagent("doctor", "--gpu", "--bundle", mine, check=False).returncode == 2
    assert mine.read_text() == "mine"
