"""The jobs and traces in the `shared` folder, with the answers that their comments and README give.

Traces whose answer concerns `compare`, or only how a file is read, are left to the tests.
"""

import sys
from pathlib import Path

from support import PUBLIC_TRACES

from .kinds import Cause, Job, Minor, Names, Trace, Verdict

FOLDER = PUBLIC_TRACES.parent / "cases"


def slow(name, *right, fixed_is_healthy=False, **options):
    words = FOLDER / "slow.py", name
    return Job(
        name, "slow", right, python=Path(sys.executable), words=words, fixed_is_healthy=fixed_is_healthy, **options
    )


def synthetic(name, *right):
    return Trace(name, "synthetic", right)


def public(name, *right, **options):
    return Trace(name, "public", right, folder=PUBLIC_TRACES / name, **options)


# Many fixed twins are not healthy: they still collect rollouts singly, run tiny layers, or wait for gloo.
# The twin of `garbage` is that of `own_pipeline`.
CASES = [
    slow("own_pipeline", Cause("host", "input", function="decode"), fixed_is_healthy=True),
    slow(
        "evaluation",
        Cause("evaluation", words="estimate_loss"),
        Cause("evaluation", function="estimate_loss"),
        fixed_is_healthy=True,
    ),
    slow("rollouts", Cause("rollouts", words="collect", never="less often")),
    slow("two_trials", timed=False),
    slow("idle_server", Cause("waiting", "signal"), timed=False, fails=True),
    slow("crash", Cause("exception", function="crash", words="ValueError"), timed=False, fails=True),
    slow("leak", Cause("memory", "signal", headline="(?=.*kill).*memory"), timed=False, fails=True),
    slow("one_at_a_time", Cause("batch"), fixed_is_healthy=True),
    slow("anomaly", Cause("anomaly")),
    slow("garbage", Cause("garbage")),
    slow("threads", Cause("threads"), fixed_is_healthy=True),
    slow("respawn", Cause("input", words="persistent_workers"), fixed_is_healthy=True),
    slow("imbalance", Cause("imbalance"), ranks=2),
    slow("copies", Cause("parallelism", "allocation", words="group|cop(y|ies)"), ranks=2, timed=False),
    slow("bubble", Cause("bubble", words="micro", never="DDP|DistributedDataParallel"), ranks=2),
    slow("whole_optimizer", Cause("optimizer"), Names("Adam|optimizer")),
    slow("collector", Cause("garbage", words=r"gc\.disable"), ranks=2),
    slow("accumulation", Cause("communication", words="no_sync"), ranks=2),
    slow("equal_ranks", Minor(0.2, never="exclude"), ranks=2, timed=False),
    synthetic("fp32_attention", Cause("precision")),
    synthetic("pinned_copies", Cause("copies", never="pin_memory")),
    synthetic("cold_start"),
    synthetic("unknown_device", Verdict("no GPU data")),
    synthetic("mps", Verdict("no GPU data")),
    synthetic("bursty_loader", Cause("input", never="pin_memory")),
    synthetic("launch_blocking", Cause("launch_blocking", words="CUDA_LAUNCH_BLOCKING")),
    synthetic("empty_cache", Cause("allocator")),
    synthetic("capture_first"),
    synthetic("dropped_kernels", Verdict("cannot tell")),
    synthetic("zero_timestamps", Verdict("cannot tell")),
    synthetic("all_gather", Cause("communication", never=r"\b3(\.\d+)? GB/s")),
    synthetic("read_loop", Cause("sync")),
    synthetic("downloads", Cause("copies", words="download|to (the )?host|to the CPU|DtoH")),
    synthetic("between_steps", Cause("input"), Cause("host", words="between")),
    synthetic("expert_exchange", Cause("communication")),
    synthetic("one_slow_kernel", Names("indexing_backward")),
    synthetic("layout", Cause("layout", words="channels_last")),
    synthetic("cpu_optimizer", Cause("optimizer", never="workers"), Names("Adam|optimizer")),
    synthetic("math_attention", Cause("attention", words="math")),
    public("resnet50-no-workers", Cause("input"), saved_share=0.28),
    public("resnet50-4-workers", Cause("precision")),
    public("dlrm-8-ranks", Cause("host")),
    public("h100-bert", Cause("host", "batch", cost_unknown=True)),
    public("sglang-decode"),
    public("mi300-allreduce", Cause("communication")),
    public("triton"),
    public("a100-training-26mb", Verdict("cannot tell")),
    public("alexnet-cold", Minor(0.5, never="waits for host")),
    public("streams-blocking", Cause("copies"), saved_share=1 - 197 / 274),
    public("hang-16-ranks", Cause("hang", ranks=[9, 14])),
]
