"""Of the lines that add to something in the user's source, those that are likeliest to run in every step."""

from .._measure import profile
from .._measure.profile import Profile
from .._probe import frames
from .._records import places
from .._records.archived import Frame
from .._records.places import Place
from .._spool.samples import WORKERS

LOOP_SHARE = 0.9  # The function that loops over steps is in nearly every sample.
NEAR_LINES = 15
MOST = 3


def likeliest(samples: Profile, in_workers: bool) -> list[Place]:
    """Those nearest to a line that was seen to run come first. A brief function may never be seen at all."""
    running = samples.during(WORKERS) if in_workers else samples.steps or samples.whole
    seen = {frame for each in running for frame in each.stack}

    def distance(frame: Frame) -> int:
        lines = (line for path, line, function in seen if (path, function) == (frame[0], frame[2]))
        return min((abs(line - frame[1]) for line in lines), default=NEAR_LINES + 1)

    def is_in_the_loop(frame: Frame) -> bool:
        inside = profile.total(each for each in running if (frame[0], frame[2]) in each.functions)
        return distance(frame) <= NEAR_LINES and inside >= LOOP_SHARE * profile.total(running)

    def may_run(frame: Frame) -> bool:
        """A worker runs few of the job's files, and a step few of its libraries'."""
        is_likely = not seen or (frames.is_users(frame[0]) and not in_workers)
        return is_likely or any(each[0] == frame[0] for each in seen)

    found = [
        frame
        for name, frame in samples.mentions
        if (name == "keeps" and may_run(frame)) or (name == "keeps_locally" and is_in_the_loop(frame))
    ]
    return [places.at([frame], 0) for frame in sorted(found, key=distance)[:MOST]]
