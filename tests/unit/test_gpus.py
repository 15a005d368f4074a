"""Which GPUs a collector samples. The stand-in has three, whose device files are in the reverse of NVML's order."""

import ctypes
from types import SimpleNamespace

import pynvml
import pytest

from profagent._archive.records import Facts, Samples
from profagent._measure import hardware
from profagent._monitor.sampling import Sampler
from profagent._spool.contents import Process
from profagent._spool.records import TaskNote
from support import build_nvml

FILES = "NodeName=n[1-2] Name=gpu Type=h100 File=/dev/nvidia[0-2]\nNodeName=n3 Name=gpu File=/dev/nvidia7"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    pynvml.nvmlLib = ctypes.CDLL(build_nvml(tmp_path_factory.mktemp("nvml")) + "/libnvidia-ml.so.1")
    yield pynvml.nvmlLib
    pynvml.nvmlLib = None


@pytest.mark.parametrize(
    ("gres", "allocated", "given", "rank", "expected"),
    [
        (FILES, "0,1", "0,1", None, [2, 1]),
        ("name=gpu file=/dev/nvidia2 # the second\nName=gpu File=/dev/nvidia1", "1", "0", None, [0]),
        ("AutoDetect=nvml", "0,1", "0,1", None, [0, 1]),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-1]", "0", "0", None, [1]),
        ("", "0,1,2", "0,1,2", None, [0, 1, 2]),
        ("", "0", "GPU-1", None, [1]),
        ("", "0", "0", None, []),
        ("", "0,1", "0,1", ("2", ["1", "2"]), [1, 2]),
        ("", "0", "0", ("2", ["0", "1", "2"]), [2]),
        ("AutoDetect=nvml", "0", "0", ("2", ["2"]), [2]),
    ],
    ids=[
        *("by device file", "a GPU is left out of Slurm", "detected", "detected and listed", "the whole node"),
        *("Slurm gives UUIDs", "unknown", "those that a rank sees", "a rank sees others' too", "the rank contradicts"),
    ],
)
def test_only_the_job_s_own_gpus_are_sampled_and_nvml_is_left(
    library, tmp_path, gres, allocated, given, rank, expected
):
    (tmp_path / "gres.conf").write_text("Include gpus.conf")
    (tmp_path / "gpus.conf").write_text(gres)
    contents = SimpleNamespace(notes=[TaskNote(visible_gpus=given)], processes={})
    sampler = Sampler(contents, SimpleNamespace(slurm_conf=str(tmp_path / "slurm.conf"), node="n1"), Samples(node="n1"))
    sampler._sample_gpus(allocated)
    if rank:
        contents.processes["p"] = Process(1, "0.0", 0, facts=Facts(device_uuid=rank[0]), visible_gpus=rank[1])
    busy = [sample.busy for sample in sampler._sample_gpus(allocated)]
    assert (sampler.samples.gpus, busy) == ([f"GPU-{n}" for n in expected], [(97, 0, None)[n] for n in expected])
    assert set(sampler.samples.activity) == {f"GPU-{n}" for n in expected if n != 2}
    assert [ctypes.c_int.in_dll(library, name).value for name in ("attached_clients", "gpm_buffers")] == [0, 0]


@pytest.mark.parametrize(("refused", "expected"), [(0, hardware.Activity(0.45, 0.2, 0.25)), (1, None)])
def test_activity_is_the_mean_of_the_gpus_whose_gpm_answers(library, monkeypatch, refused, expected):
    monkeypatch.setattr(ctypes.c_int.in_dll(library, "gpm_refused"), "value", refused)
    sampler = Sampler(
        SimpleNamespace(notes=[], processes={}),
        SimpleNamespace(slurm_conf="/absent/slurm.conf", node="n1"),
        Samples(node="n1"),
    )
    for _ in range(hardware.LEAST_SAMPLES):
        assert hardware.activity([sampler.samples]) is None
        assert sampler._sample_gpus("0,1,2")[0].busy == 97
    assert hardware.activity([sampler.samples, Samples(node="n2")]) == expected
    assert hardware.activity([sampler.samples], until=1) is None
    assert ctypes.c_int.in_dll(library, "gpm_buffers").value == 0
