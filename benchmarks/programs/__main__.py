"""Scores profagent's first screen on public programs. Run scripts/setup-programs.sh first, then from benchmarks/:

    PYTHONPATH=../tests python -m programs [NAME...|known|held-out] [--again]

A variant's gain is 1 - its time / the default's time, without imports. profagent is right where following the first
screen gives at least half of the best gain, or where the best gain is under 10% and no finding claims 10% or more.
A variant with bfloat16 in its name is left out on a CPU without those instructions.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import clockwork
from programs import sets
from programs.table import Variant

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parents[1] / ".tools/programs"
BUILD = HERE.parents[1] / "build/programs"
PROFAGENT = str(Path(sys.executable).with_name("profagent"))
PROGRAMS = sets.programs()
FIRST_SCREEN = 3
WORTHWHILE = 0.10
HARMFUL = -0.05
# torch writes some of its own operators in Triton, which the simulated GPU cannot run.
NO_TRITON = {"TORCH_DISABLE_NATIVE_JIT": "1"}
SETTINGS = {
    "HF_HOME": str(TOOLS / "models"),
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_CONFIG_DIR": str(BUILD),
    "PYSTOW_HOME": str(BUILD / "pystow"),
    "DDE_BACKEND": "pytorch",
    "PATH": f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}",
}


def launch(program, label, variant, wrapper, **environment):
    """Runs a variant in a fresh folder, so that no run finds another's caches or checkpoints. Returns the folder."""
    folder = BUILD / program.name / label
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    shutil.copytree(TOOLS / "data", folder / "data")
    command = shlex.split(f"{program.command} {variant.flags}")
    if command[1].endswith(".py"):
        source = (HERE / "jobs" / command[1]).read_text()
        for old, new in variant.edits.items():
            if source.count(old) != 1:
                sys.exit(f"{program.name}, {label}: {old!r} must occur once in {command[1]}")
            source = source.replace(old, new)
        (folder / command[1]).write_text(source)
    device = clockwork.simulated().environment | NO_TRITON if program.simulated else {"CUDA_VISIBLE_DEVICES": ""}
    environment |= SETTINGS | device | variant.environment | {"HF_DATASETS_CACHE": str(folder / "data/cache")}
    # Without bytecode on disk, every import that a program puts off would be timed as work.
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with open(folder / "log.txt", "w") as log:
        done = subprocess.run([*wrapper, *command], cwd=folder, env=inherited | environment, stdout=log, stderr=log)
    for bulky in ("data", "out"):
        shutil.rmtree(folder / bulky, ignore_errors=True)
    if done.returncode:
        sys.exit(f"{program.name}, {label}: failed, see {folder / 'log.txt'}")
    return folder


def gains(program, again, repeats):
    """Each variant's gain, by the fastest of its runs: whatever else the machine does can only add time."""
    kept = BUILD / program.name / "timings.json"
    timings = json.loads(kept.read_text()) if again and kept.exists() else {}
    best, can_halve = {}, program.simulated or "bf16" in Path("/proc/cpuinfo").read_text()
    variants = {name: each for name, each in program.variants.items() if can_halve or "bfloat16" not in name}
    for turn in range(1, repeats + 1):
        for name, variant in {"default": Variant(), **variants}.items():
            # Keyed by what runs, so that a changed job or variant is timed anew.
            job = HERE / "jobs" / program.command.split()[1]
            recipe = [program.command, job.is_file() and job.read_text(), variant.flags, variant.edits]
            runs = timings.setdefault(json.dumps([*recipe, variant.environment]), [])
            if len(runs) < turn:
                stopwatch = ["python", str(HERE / "stopwatch.py"), "seconds.txt", program.imports]
                runs.append(float((launch(program, name, variant, stopwatch) / "seconds.txt").read_text()))
                kept.write_text(json.dumps(timings, indent=1))
            best[name] = min(runs)
    default = best.pop("default")
    return default, {name: 1 - seconds / default for name, seconds in best.items()}


def first_screen(program, archives, profile):
    archive = {"PROFAGENT_ARCHIVE": str(archives / program.name)}
    if profile:
        launch(program, "profiled", Variant(), [PROFAGENT, "run", "--"], **archive)
    command = [PROFAGENT, "report", "last", "--json"]
    report = subprocess.run(command, env=os.environ | archive, capture_output=True, text=True)
    if report.returncode:
        print(f"{program.name}: no report: {report.stderr.strip()}", file=sys.stderr)
        return None
    return [finding for finding in json.loads(report.stdout)["findings"][:FIRST_SCREEN] if not about_start_up(finding)]


def tried(program, gained, minutes):
    """What `profagent try` proves, beside the best fix by hand, and beside a full run with the same edit."""
    words = [PROFAGENT, "try", "--yes", "--json", f"--minutes={minutes}", "--"]
    log = (launch(program, "tried", Variant(), words) / "log.txt").read_text()
    trials = json.JSONDecoder().raw_decode(log, log.index("{\n"))[0]["trials"]
    line = f"by hand {max(gained.values()):.0%}; "
    best = next((each for each in trials if each["verdict"] == "faster" and each["same_results"] is not False), None)
    if best is None:
        return line + "nothing proved of " + ", ".join(f"{each['name']} ({each['verdict']})" for each in trials)
    full = [f"{gained[name]:.0%}" for name, variant in program.variants.items() if best["name"] in variant.trials]
    return line + f"proved {best['name']} {-best['change']:.0%}; in a full run {full[0] if full else 'not timed'}"


def about_start_up(finding):
    return bool({"start", "startup"} & set(finding["rule"].split("_")))


def claim(finding):
    return finding["lost_share"] or 0


def score(program, gained, findings):
    """Returns whether profagent was right, whether its advice did harm, and a line that says why."""
    best = max(gained := {"default": 0} | gained, key=gained.get)
    rules = {finding["rule"] for finding in findings or []}
    # A variant that follows several findings at once needs all of them on the screen.
    followed = {
        name: gained[name]
        for name, variant in program.variants.items()
        if name in gained and any(set(advice.split("+")) <= rules for advice in variant.rules)
    }
    gain = max(followed.values(), default=0)
    quiet = all(claim(finding) < WORTHWHILE for finding in findings or [])
    enough = gain > 0 and gain >= gained[best] / 2
    right = findings is not None and (enough or (gained[best] < WORTHWHILE and quiet))
    harmed = min(followed.values(), default=0) < HARMFUL
    said = ", ".join(f"{finding['rule']} {claim(finding):.0%}" for finding in findings or []) or "nothing"
    tried = ", ".join(f"{name} {value:.0%}" for name, value in followed.items()) or "nothing"
    line = f"{'right' if right else 'WRONG'}; best: {best} {gained[best]:.0%}; said: {said}; followed: {tried}"
    return right, harmed, line + ("; HARMED" if harmed else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="programs, known or held-out; by default all")
    parser.add_argument("--again", action="store_true", help="keep the timings; profile anew and rescore")
    parser.add_argument("--rescore", action="store_true", help="keep the timings and the last profiles")
    parser.add_argument("--time-only", action="store_true", help="print the variants' gains; do not profile")
    parser.add_argument("--try", type=float, dest="minutes", help="run `profagent try` for so many minutes instead")
    parser.add_argument("--repeats", type=int, default=1, help="timed runs of each variant")
    parser.add_argument("--archives", type=Path, default=BUILD / "archives", help="where the profiles go")
    options = parser.parse_args()
    if unknown := set(options.names) - {name for program in PROGRAMS for name in (program.name, program.group)}:
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    if not (TOOLS / "installed.txt").exists():
        parser.error("run scripts/setup-programs.sh first")
    totals = {}
    for program in PROGRAMS:
        if options.names and not {program.name, program.group} & set(options.names):
            continue
        if program.simulated and not clockwork.can_simulate():
            print(f"{program.name}: left out, it needs the simulated GPU")
            continue
        seconds, gained = gains(program, options.again or options.rescore, options.repeats)
        if options.time_only:
            line = ", ".join(f"{name} {gain:.0%}" for name, gain in gained.items())
        elif options.minutes:
            line = tried(program, gained, options.minutes)
        else:
            findings = first_screen(program, options.archives.resolve(), not options.rescore)
            right, harmed, line = score(program, gained, findings)
            totals.setdefault(program.group, []).append((right, harmed))
        print(f"{program.name} ({seconds:.1f} s): {line}", flush=True)
    for group, results in totals.items():
        right, harmed = map(sum, zip(*results, strict=True))
        print(f"{group}: right on {right} of {len(results)}; advice made {harmed} slower")


if __name__ == "__main__":
    main()
