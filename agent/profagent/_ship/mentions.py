"""Finds the lines of the user's files that throw a switch, keep a value or exit. Stack samples miss those."""

import ast
import re

from .._records.archived import Frame
from . import adding_lines

_SWITCHES = {
    "anomaly": r"detect_anomaly\b(?!\s*[(=]\s*False)|set_anomaly_enabled",
    "autocast": r"\bautocast\b",
    "benchmark": r"\bbenchmark\s*=(?!\s*False)",
    "cache": r"self\.\w*(cache|memo)\w*\[[^\]]*\]\s*=[^=]",
    "checkpoint": r"\b(every_n_train_steps|every_n_epochs|save_steps|save_strategy)\s*=",
    "evaluation": r"\b(val_check_interval|check_val_every_n_epoch|eval_steps|eval(uation)?_strategy)\s*=",
    "logging": r"\b(log_every_n_steps|logging_steps)\s*=",
    "data_parallel": r"\bDataParallel\(",
    "double": r"\bfloat64\b|\.double\(\)",
    "device": r"[\"']cpu[\"']|\.cpu\(\)",
    "empty_cache": r"\bempty_cache\(",
    "launch_blocking": r"_LAUNCH_BLOCKING",
    "no_sync": r"\bno_sync\b",
    "recomputation": r"\bcheckpoint(_sequential)?\(|gradient_checkpointing",
    "padding": r"\bpadding\s*=\s*[\"']max_length|\bpad(_sequence)?\(",
    "one_hot": r"\bone_hot\(",
    "embedding": r"\bEmbedding\(",
    "diagonal": r"\bdiag(_embed)?\((?=[^@()]*\))",
    "part": r"(\)|logits)\[:, ?-?[01]\b|\b(diag|diagonal|trace)\(",
    "chain": r"@ ?[\w.]+(\([^()]*\))?\)? ?@",
    "merged": r"\+ ?([\w.]+ ?\* ?)?\(?[\w.]+ ?@",
    "pairs": r"(None[^-*]{0,20}\]|unsqueeze\(-?\d\)) ?[-*] ?[\w.]+(\[|\.unsqueeze)",
    "precision": r"set_float32_matmul_precision\(",
    "retain_graph": r"\.backward\([^)]*retain_graph ?= ?True",
    "pipeline": r"\bSchedule[A-Z1]\w+\(",
    "sparse": r"\b(sparse\.mm|spmm)\(",
    "softmax": r"softmax\(",
    "attention": r"scaled_dot_product_attention\(|sdpa_kernel\(",
    "threads": r"set_num_threads\(|[\"']OMP_NUM_THREADS",
}
_ANY_SWITCH = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _SWITCHES.items()))
_EXIT = re.compile(
    r"""(?:\braise SystemExit|\bsys\.exit|\bos\._exit|(?<![\w.])exit)\(\s*(?:(\d{1,3})\s*\)|f?["'])"""
)  # With a text, the code is 1.
_FLAG = re.compile(r"""["'](--[\w-]{0,40}(?:workers|batch|micro|bs|jobs)[\w-]{0,40})["']""")
_DEFINITION = re.compile(r"\s*(?:async\s+)?def\s+(\w+)")
MOST_PER_SWITCH = 20


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def in_file(path: str, lines: list[str], tree: ast.Module) -> list[tuple[str, Frame]]:
    found: dict[str, list[Frame]] = {name: [] for name in _SWITCHES}
    functions: list[tuple[int, str]] = []  # Those that are open at this line, with their indents.
    in_docstring = False
    for number, line in enumerate(lines, 1):
        quotes = line.count('"""')
        is_code, in_docstring = not (in_docstring or quotes), in_docstring ^ bool(quotes % 2)
        if is_code and line.strip() and not line.lstrip().startswith(("#", ")", "import ", "from ")):
            functions = [each for each in functions if each[0] < _indent(line)]
            if definition := _DEFINITION.match(line):
                functions.append((_indent(line), definition[1][:200]))
                continue
            code, frame = line.partition("#")[0], (path, number, functions[-1][1] if functions else "<module>")
            for name in {str(each.lastgroup) for each in _ANY_SWITCH.finditer(code)}:
                found[name].append(frame)
            if flag := _FLAG.search(code):
                found.setdefault(f"flag {flag[1]}", []).append(frame)
            if raised := _EXIT.search(code):
                found.setdefault(f"exit {int(raised[1] or 1)}", []).append(frame)
    for each in adding_lines.in_file(tree):
        found.setdefault("keeps_locally" if each.is_local else "keeps", []).append(
            (path, each.line, each.function[:200])
        )
    return [(name, frame) for name, frames in found.items() for frame in frames[:MOST_PER_SWITCH]]
