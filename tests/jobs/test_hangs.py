"""Real gloo ranks that wait for each other."""

import os
import signal
import subprocess

import pytest

from support import BIN, ask, until

pytestmark = pytest.mark.slow

RANKS = """
import torch.distributed as dist
for rank in range(3):
    if not os.fork():
        break
else:
    os.wait()
    sys.exit()
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.1)
dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=3)
pair = dist.new_group([1, 2], group_desc="pair")
train(3)
dist.barrier()
print(os.environ["TORCH_FR_BUFFER_SIZE"], flush=True)
if rank == 2:
    wait_for("go")
if rank > 0:
    dist.all_reduce(torch.ones(4), group=pair)
dist.all_reduce(torch.ones(4))
if rank == 1:
    dist.broadcast(torch.ones(4), 0)
dist.all_reduce(torch.ones(4))
"""


def test_a_late_rank_is_found_through_two_groups_and_then_one_in_another_collective(script, site, tmp_path):
    site("timing: {stall: 4}")
    command = [BIN / "profagent", "run", "--profile=armed", "--", *script(RANKS)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as job:
        try:
            assert job.stdout.readline().startswith("0.")
            until(lambda: "2000" in job.stdout.readline())

            def blockage(words):
                found = ask("stacks", "last")["collective"]
                return found and words in found["message"] and found

            until(lambda: len(ask("status", "last")["ranks"]) == 3)
            late = until(lambda: blockage("(pair)"))
            assert late["ranks"] == [2] and "Rank 2 never entered all_reduce #1 of group 1 (pair)" in late["message"]
            (tmp_path / "go").touch()
            until(lambda: blockage("disagree"))
            until(lambda: any(each["rule"] == "hang" for each in ask("report", "last")["findings"]))
        finally:
            os.killpg(job.pid, signal.SIGKILL)
        said = [line.removeprefix("profagent: ").strip() for line in job.stderr if line.startswith("profagent: ")]
    finding = next(each for each in ask("report", "last")["findings"] if each["rule"] == "hang")
    assert finding["ranks"] == [1]
    assert "rank 1 entered broadcast of 4 Float, and ranks 0, 2 entered all_reduce of 4 Float" in finding["message"]
    assert said[1].startswith(f"Where  job.py:{finding['where']['line']} in <module>")
    assert said[2] == "dist.broadcast(torch.ones(4), 0)" and said[3].startswith("Cost")
