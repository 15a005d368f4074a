"""The site is as strict as the other tests take it to be."""

import subprocess

from sites.in_guest.site import ARCHIVE


def test_mem_kills_a_job_that_exceeds_it(site):
    fill = "srun python -c 'print(len(b\"x\" * (200 << 20)) >> 20)'"
    within, beyond = site.submit(fill, "--mem=300M"), site.submit(fill, "--mem=100M")
    assert (site.wait(within), site.output(within)) == (("COMPLETED", "0:0"), "200\n")
    assert site.wait(beyond)[0] != "COMPLETED" and site.output(beyond) == ""
    assert "Out Of Memory" in site.output(beyond, "err")


def test_root_is_squashed_and_each_client_has_its_own_cache(site):
    folder = f"{ARCHIVE}/private"
    site.sh(f"mkdir -m 700 {folder}", user="ada")
    try:
        assert "Permission denied" in site.sh(f"ls {folder}", check=False).stderr
        # One shell looks twice, because a client asks the server again for each new login.
        look = f"test -e {folder}/new && echo present || echo absent"
        on_n1 = site.spawn(f"{look}; read; {look}", "n1", "ada", stdout=subprocess.PIPE, text=True)
        assert on_n1.stdout.readline() == "absent\n"
        site.sh(f"mkdir {folder}/new", user="ada")
        assert on_n1.communicate("\n")[0] == "absent\n"
        site.sh(f"test -e {folder}/new", "n2", user="ada")
    finally:
        site.sh(f"rm -r {folder}", user="ada")
