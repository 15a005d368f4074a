"""Programs built on real packages, each with one cause planted. To add one, write it in programs/ and list it here."""

from pathlib import Path

from support import TOOLS

from .kinds import Cause, Job

PYTHON = TOOLS / "verdicts/bin/python"


def program(name, *right, **options):
    return Job(name, "real", right, python=PYTHON, words=(Path(__file__).parent / f"programs/{name}.py",), **options)


CASES = [
    program("trainer_padding", Cause("padding")),
    program("generate_singly", Cause("batch")),
    program("llama_attention", Cause("attention")),
    program("peft_checkpoints", Cause("checkpoint", function="keep_progress")),
    program("lightning_validation", Cause("evaluation")),
    program("lightning_anomaly", Cause("anomaly")),
    program("torchvision_loader", Cause("input", words="num_workers")),
    program("timm_threads", Cause("threads")),
    program("timm_logging", Cause("logging", "host", function="record")),
    program("geometric_negatives", Cause("host", "input", function="draw_negatives")),
    program("geometric_respawn", Cause("input", words="persistent_workers")),
    program("baselines_rollouts", Cause("rollouts"), Cause("host", function="draw")),
    program("accelerate_accumulation", Cause("communication", words="no_sync|accumulate"), ranks=2),
    program("accelerate_lengths", Cause("imbalance"), ranks=2),
    program("sentences_singly", Cause("batch")),
    program("diffusers_garbage", Cause("garbage")),
    program("timm_recovery", Cause("checkpoint"), held_out=True),
    program("timm_tracker", Cause("logging"), Cause("waiting", "host", function="log_metrics"), held_out=True),
    program("diffusers_previews", Cause("evaluation"), Cause("logging", function="preview"), held_out=True),
    program("torchvision_anomaly", Cause("anomaly"), held_out=True),
    program("torchvision_singly", Cause("batch"), held_out=True),
    program("torchvision_threads", Cause("threads"), ranks=2, held_out=True),
    program(
        "lightning_metrics", Cause("logging", "evaluation"), Cause("host", function="show_progress"), held_out=True
    ),
    program("geometric_transform", Cause("input"), held_out=True),
    program("geometric_padding", Cause("padding"), held_out=True),
    program("accelerate_garbage", Cause("garbage"), held_out=True),
    program("transformers_remote", Cause("input"), Cause("waiting", "host", function="download"), held_out=True),
]
