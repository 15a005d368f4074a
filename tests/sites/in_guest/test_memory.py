"""Profiling gets no job killed for its memory."""

import hashlib

from cluster.lab import HOME
from cluster.test_story import check_archive
from sites.in_guest.site import ARCHIVE

HUGE_STEPS = f"python {HOME}/tests/sites/huge_steps.py"


def test_a_job_with_huge_steps_that_stages_a_file_ends_as_it_does_unprofiled(site):
    site.sh("seq 100000 >input", user="ada")
    digest = hashlib.md5(site.path(f"{HOME}/home/ada/input").read_bytes()).hexdigest()
    script = f"""set -e -o pipefail
        sbcast input $TMPDIR/input
        srun -l sh -c "md5sum <$TMPDIR/input && rm $TMPDIR/input && exec {HUGE_STEPS} --cells 1000" | sort"""
    plain = site.submit(script, "-N2 --mem=1G")
    profiled = site.submit(script, "-N2 --mem=1G --comment=profile:torch")
    report = site.ask("report --wait last")
    assert site.wait(profiled) == site.wait(plain) == ("COMPLETED", "0:0"), site.output(profiled, "err")
    assert site.output(profiled) == site.output(plain)
    assert site.output(plain).count(digest) == site.output(plain).count("loss") == 2
    assert report["title"].split()[1] == profiled and report["headline"]
    status = site.archived(profiled)
    print(report["headline"], status["ranks"])
    assert [rank["rank"] for rank in report["ranks"]] == [0, 1]
    assert status["path"].startswith(ARCHIVE) and len(check_archive(site, status)) == 2


def test_a_job_close_to_its_limit_survives_and_is_told_why_little_was_recorded(site):
    job = site.submit(f"srun {HUGE_STEPS} --cells 300 --fill-to-mb 540", "--mem=600M --comment=profile:torch")
    (rank,) = site.finish(job)["ranks"]
    print(rank)
    assert site.output(job).startswith("loss")
    assert "memory" in rank["reason"]


def test_a_job_that_its_cgroup_kills_is_told_that_it_ran_out_of_memory(site):
    hoard = "import time; kept = [(b'x' * size, time.sleep(0.2)) for size in [20_000_000] * 100]"
    job = site.submit(f'srun python -c "{hoard}"', "--mem=200M --comment=profile:armed")
    site.wait(job)
    ending = site.archived(job)["ending"]
    assert (ending["how"], ending["memory"]) == ("out_of_memory", "host"), site.output(job, "err")
