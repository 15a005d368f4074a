"""Samples the stacks of a Python, from a thread, and keeps their sums in a file of the spool."""

from __future__ import annotations

import sys
from resource import RUSAGE_SELF, RUSAGE_THREAD, getpagesize, getrusage
from types import CodeType, FrameType
from typing import Any, Callable, Dict, Iterable, List, Tuple

from . import OUR_CODE, atomic, handover, line_numbers
from .imports import file_of
from .originals import open, os, time

Stack = Tuple[Tuple[str, int, str], ...]
Table = Dict[Tuple[Stack, int], float]
Sleeping = Callable[[float, List[bool]], atomic.Links]  # The list learns whether it was cut short.

# What the thread was doing: running Python code, running native code without the GIL, or nothing. In the last state
# the whole process was stopped, as by `scontrol suspend`.
PYTHON, NATIVE, IDLE, SUSPENDED = range(4)
# Added to a state, for the time that the system takes to map memory again which the process had given back.
REMAPPING = 32
MOST_FAULT_SECONDS = 5e-6  # To map a page, zero it and give it back, in a virtual machine.
MAIN, OTHER_THREADS = "start-up", "others"

FIRST_INTERVAL, LATER_INTERVAL, LATER_AFTER = 0.03, 0.1, 30
WRITE_SECONDS = 1.0
REST_PER_SAMPLE, REST_PER_WRITE = 500, 2000  # Times what each took, so deep stacks and large tables cost no more.
ENDS_ABRUPTLY = ".abrupt"  # Beside the samples, where the job will be killed soon. It then has no rest from writing.
MAX_STACKS, MAX_THREADS = 1000, 8
INNER_FRAMES, OUTER_FRAMES, MAX_DEPTH = 56, 24, 400
HELD_UP = 2 * handover.USUAL  # Only native code keeps the GIL for longer.
BRIEF_WAIT, YIELDED_SHARE, QUICK_DECAY = 0.0005, 0.04, 0.99
_PARKED = ("/threading.py", "/selectors.py", "/concurrent/futures/thread.py")
# Put after a folder of installed packages, where its name does not say so. The path still leads to the same file.
INSTALLED = "/././"
_paths: dict[str, str] = {}
_holds_packages: dict[str, bool] = {}


def add(table: Table, key: tuple[Stack, int], seconds: float) -> None:
    """A full table gives up its lighter half, whose time stays under an empty stack."""
    table[key] = table.get(key, 0.0) + seconds
    if len(table) > MAX_STACKS:
        lightest = sorted(table, key=table.__getitem__)[: MAX_STACKS // 2]
        unknown = sum([table.pop(each) for each in lightest])
        table[(), NATIVE] = table.get(((), NATIVE), 0.0) + unknown


def repeated_faults(usage: Any) -> float:
    """A counter to take differences of. Pages that raise the peak are new, and are left out."""
    return float(usage.ru_minflt - usage.ru_maxrss * 1024 / getpagesize())


def path_of(file: str) -> str:
    """Only the job knows that a folder is a library's, as after `pip install --target` or a build of torch."""
    if file.startswith("<") or "-packages/" in file:
        return file
    if file not in _paths:
        folders = [each for each in sys.path if isinstance(each, str) and file.startswith(each + "/")]
        folder = max(folders, key=len, default="")
        if not (folder and _has_installed_packages(folder)):
            torch = file_of("torch")
            folder = os.path.dirname(os.path.dirname(torch)) if file.startswith(os.path.dirname(torch) + "/") else ""
        _paths[file] = folder + INSTALLED + file[len(folder) + 1 :] if folder else file
    return _paths[file]


def _has_installed_packages(folder: str) -> bool:
    if folder not in _holds_packages:
        script = file_of("__main__")
        try:
            names = [] if os.path.samefile(folder, os.path.dirname(script) or ".") else os.listdir(folder)
        except OSError:
            names = []
        _holds_packages[folder] = any(name.endswith(".dist-info") for name in names)
    return _holds_packages[folder]


def frame_at(code: CodeType, line: int | None, offset: int) -> tuple[str, int, str]:
    """With the function's plain name, as in a traceback."""
    return path_of(code.co_filename), line or line_numbers.before(code, offset), code.co_name


def described(places: Iterable[atomic.Position]) -> Stack | None:
    """Innermost first, without the probe's frames. None while the thread does the probe's own work."""
    stack = []
    for code, line, offset in places:
        path = code.co_filename
        if not path.startswith(OUR_CODE):
            line = line or line_numbers.before(code, offset)
            stack.append((path_of(path), line, getattr(code, "co_qualname", code.co_name)))
        elif code.co_name in ("catching", "run"):
            return None
    return shortened(stack) or None


def shortened(stack: list[tuple[str, int, str]]) -> Stack:
    if len(stack) > INNER_FRAMES + OUTER_FRAMES:
        del stack[INNER_FRAMES:-OUTER_FRAMES]
    return tuple(stack)


def stack_of(frame: FrameType | None) -> Stack | None:
    """For a frame of the calling thread."""
    places: list[atomic.Position] = []
    while frame is not None and len(places) < MAX_DEPTH:
        places.append((frame.f_code, frame.f_lineno, frame.f_lasti))
        frame = frame.f_back
    return described(places)


class Sampler:
    def __init__(self, spool: str, thread: int) -> None:
        self.path = f"{spool}/samples/{time.time_ns()}-{os.getpid()}"
        self.task, self.parent, self.folder = os.environ["PROFAGENT_TASK"], os.getppid(), os.getcwd()
        self.thread = thread
        self.rest_per_write = 0 if os.path.exists(f"{spool}/samples/{ENDS_ABRUPTLY}") else REST_PER_WRITE
        self.started = self.written_at = self.sampled_at = self.counted_to = time.monotonic()
        self.cpu, self.jitter = time.process_time(), os.getpid()
        self.costs = 0.0, 0.0  # Of the last two samples. One that was dear by chance must not blind us for a second.
        self.write_seconds, self.due = WRITE_SECONDS, self.started + self._rest()
        self.usage, self.remapping = getrusage(RUSAGE_SELF), 0.0  # Seconds that no sample was marked for yet.
        self.main: Table = {}
        self.others: Table = {}
        self.kept: dict[int, Any] = {}  # Stacks for the sample that is due.
        self.others_are_parked = False
        self.yielded = 0.0  # The share of recent wake-ups that waited until the job let go of the GIL.
        # In a process that counts steps, this takes the training thread's samples and gives their tables back.
        self.steps: Any = None

    def run(self, sleeping: Sleeping) -> None:
        """Returns once a sleep is cut short. A later call goes on where this one was."""
        if self.sampled_at == self.started:
            self.write()  # The file tells the collector that this process needs no sampling from outside.
        while True:
            own_cpu = time.thread_time()
            gil_was_busy = self._sleep(sleeping, max(self.due - time.monotonic(), BRIEF_WAIT))
            if gil_was_busy is None:
                return
            if gil_was_busy:  # Asking the device lets go of the GIL, and the job would then move on.
                self.kept = self.kept or atomic.all_stacks()
            if self.steps:
                self.steps.ask_device()
            now, woken_cpu, cpu_before, self.cpu = time.monotonic(), time.thread_time(), self.cpu, time.process_time()
            elapsed, held_up, self.sampled_at = now - self.sampled_at, max(0.0, now - self.due), now
            seconds = self._keep_the_beat(held_up)
            # A thread that waits for the GIL wakes every 5 ms. In a stopped process, no thread runs at all.
            if elapsed > 2 and woken_cpu - own_cpu < elapsed * 2e-4:
                state = SUSPENDED
            elif gil_was_busy:
                state = PYTHON
            else:
                state = IDLE if self.cpu - cpu_before < 0.1 * elapsed else NATIVE
            stacks, self.kept = self.kept or atomic.all_stacks(), {}
            self._sample(stacks, seconds, held_up, state, self._was_remapping(elapsed, self.cpu - cpu_before))
            self.costs = self.costs[1], time.thread_time() - woken_cpu
            if now - self.written_at > self.write_seconds:
                self.write()

    def _keep_the_beat(self, held_up: float) -> float:
        """Gives the time that this sample stands for. A beat begun anew after a hold-up would skip what follows."""
        rest, before = self._rest(), self.counted_to
        self.counted_to = self.due + held_up // rest * rest
        self.due = self.counted_to + rest
        return self.counted_to - before

    def keep_stacks_if_held_up(self) -> None:
        """For whichever of our threads first gets the GIL after a call that kept it. The job is still in that call."""
        if not self.kept and self.due < time.monotonic() - HELD_UP:
            self.kept = atomic.all_stacks()

    def _was_remapping(self, seconds: float, cpu: float) -> bool:
        """Samples are marked whole, as often as adds up to the time."""
        before, now = self.usage, getrusage(RUSAGE_SELF)
        faults = repeated_faults(now) - repeated_faults(before)
        system = min(now.ru_stime - before.ru_stime, max(0.0, faults) * MOST_FAULT_SECONDS)
        self.usage, self.remapping = now, self.remapping + system * seconds / max(cpu, seconds)
        is_marked = self.remapping > seconds / 2
        self.remapping -= seconds * is_marked
        return is_marked

    def _rest(self) -> float:
        self.jitter = (self.jitter * 1103515245 + 12345) % 2**31  # A steady beat could keep meeting one line of a loop.
        usual = max(FIRST_INTERVAL, LATER_INTERVAL * min(1, (self.sampled_at - self.started) / LATER_AFTER))
        return max(usual, min(min(self.costs) * REST_PER_SAMPLE, 1)) * (0.5 + self.jitter / 2**31)

    def _sleep(self, sleeping: Sleeping, seconds: float) -> bool | None:
        """Gives whether the GIL was in use on waking, or None if the thread must end.

        Where the job often yields the GIL before that is demanded, the handover is shortened. That must not make the
        job's own threads switch more often.
        """
        waits, due = self._waits(), time.monotonic() + seconds
        is_quick = self.yielded > YIELDED_SHARE and self.others_are_parked
        must_end: list[bool] = []
        if is_quick:
            with handover.quick():  # The job takes the GIL back as quickly, so no Python may run before the reading.
                stacks = atomic.all_stacks(sleeping(seconds, must_end))
        else:
            stacks = {}
            atomic.run(sleeping(seconds, must_end))
        if must_end[0]:
            return None
        self.kept = self.kept or stacks
        wakes, late = self._waits() - waits - 1, time.monotonic() - due
        if is_quick:
            # Only the usual handover shows whether this is still needed. It also serves a call that keeps the GIL
            # better: if the watcher comes first after one, it has the time to read the stacks.
            self.yielded *= QUICK_DECAY if late < HELD_UP else 0.5
        else:
            was_demanded = late >= handover.USUAL and wakes <= 3 + late / handover.USUAL
            self.yielded += ((wakes > 0 and late > BRIEF_WAIT and not was_demanded) - self.yielded) / 32
        return wakes > 0

    @staticmethod
    def _waits() -> int:
        """A thread waits once to sleep, and again if it then finds the GIL in use."""
        return getrusage(RUSAGE_THREAD).ru_nvcsw

    def _sample(self, stacks: dict[int, Any], seconds: float, held_up: float, state: int, remapped: bool) -> None:
        """Each stands for a time. Counting them would miss native code that keeps the GIL for long."""
        steps = self.steps
        main = described(stacks.pop(steps.thread if steps else self.thread, ()))
        others = [described(stacks.popitem()[1]) for _ in range(min(len(stacks), MAX_THREADS))]
        self.others_are_parked = all(stack is None or stack[0][0].endswith(_PARKED) for stack in others)
        if main and steps:
            steps.add((main, state | REMAPPING * remapped), seconds, held_up)
        elif main:
            add(self.main, (main, state | REMAPPING * remapped), seconds)
        for stack in others:
            if stack and state != SUSPENDED:
                add(self.others, (stack, IDLE if state == IDLE else NATIVE), seconds)

    def write(self) -> None:
        """A line of JSON with only numbers in it, and then the texts that they refer to, with zero bytes between."""
        began = time.thread_time()
        tables = [(MAIN, 0, self.main), (OTHER_THREADS, 0, self.others), *(self.steps.tables() if self.steps else ())]
        texts: dict[str, int] = {}
        frames: dict[tuple[str, int, str], int] = {}

        def text(words: str) -> int:
            return texts.setdefault(words, len(texts))

        stacks = [
            [text(phase), first_step, state, round(seconds, 4), [frames.setdefault(f, len(frames)) for f in stack]]
            for phase, first_step, table in tables
            for (stack, state), seconds in table.items()
        ]
        places = [
            [text(path if path.startswith("<") else os.path.join(self.folder, path)), line, text(function)]
            for path, line, function in frames
        ]
        process = text(self.steps.process if self.steps else "")
        numbers = repr([os.getpid(), self.parent, text(self.task), process, places, stacks])
        draft = f"{os.path.dirname(self.path)}/.{os.getpid()}"
        try:
            with open(draft, "wb") as file:
                file.write(f"{numbers}\n{chr(0).join(texts)}".encode("utf-8", "replace"))
            os.replace(draft, self.path)
        except OSError:
            pass  # The spool is full, or gone.
        self.written_at = time.monotonic()
        self.write_seconds = max(WRITE_SECONDS, (time.thread_time() - began) * self.rest_per_write)
