"""What the tables in sets/ are made of: programs and their variants.

Which advice leads to which variant is model-labelled. Programs keep their own defaults; only the data and the length of
the run are chosen. A library runs as its quick start, written out in jobs/. The best fix was looked for before the
first report was read. Do not tune profagent on the held-out programs: once that happens, mark them as known and find
new ones.
"""

from dataclasses import dataclass, field

from profagent._advice.host.page_faults import KEEP_MEMORY as KEEP_MEMORY


@dataclass(frozen=True)
class Variant:
    flags: str = ""  # Added to the command.
    edits: dict = field(default_factory=dict)  # Old text to new text, in the job's script.
    environment: dict = field(default_factory=dict)
    rules: tuple = ()  # The findings whose advice leads here; "a+b" follows both at once.
    trials: tuple = ()  # The results of `profagent try` whose edit this is.


@dataclass(frozen=True)
class Program:
    name: str
    command: str
    variants: dict
    imports: str = ""  # Done before the clock starts, besides those at the top of the script.
    simulated: bool = False
    held_out: bool = False

    @property
    def group(self):
        return "held-out" if self.held_out else "known"


def before(anchor, code):
    return {anchor: f"{code}\n{anchor}"}


ONE_THREAD = {"OMP_NUM_THREADS": "1"}
# Optimizers import this on first use.
DYNAMO = "import torch._dynamo"
FUSED_ADAM = "import functools, torch\ntorch.optim.Adam = functools.partial(torch.optim.Adam, fused=True)\n"
