"""The site is as strict as the other tests take it to be."""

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
        devices = {site.sh(f"stat -c %d {ARCHIVE}", node).stdout for node in ("login", "n1", "n2")}
        assert len(devices) == 3  # Mounts that share a cache share a device number.
    finally:
        site.sh(f"rm -r {folder}", user="ada")
