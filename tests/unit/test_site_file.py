import contextlib
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profagent import _config, _slurm
from profagent._errors import BadSiteFile
from support import ROOT

LEAST = "archive: /a\nspool: /b\nscratch: /c\n"
SHIPPED = (ROOT / "config/profagent.yaml").read_text()


def keys(kind):
    for field in getattr(getattr(kind, "item_type", kind), "fields", ()):
        yield field.name
        yield from keys(field.type)


def test_the_shipped_file_documents_every_key_with_its_default():
    assert not [key for key in keys(msgspec.inspect.type_info(_config.Site)) if not re.search(rf"\b{key}:", SHIPPED)]
    uncommented = _config.parse(re.sub(r"^# (\w+:|  )", r"\1", SHIPPED, flags=re.MULTILINE).encode())
    defaults = _config.parse(SHIPPED.encode())
    for section in ("limits", "timing", "retention", "slowdown_windows"):
        assert getattr(uncommented, section) == getattr(defaults, section)
    assert uncommented.policy and uncommented.notify and uncommented.tools.nsys.path


@pytest.mark.parametrize(
    "saved",
    [
        LEAST.replace("\n", "\r\n").encode("utf-8-sig"),
        LEAST.encode("utf-16"),
        b"---\n" + LEAST.replace("/a", "'/a/'  # shared").encode() + b"limits:\n  # files: 3\nwatch:\n",
    ],
)
def test_a_file_as_people_save_it_means_the_same(saved):
    assert _config.parse(saved) == _config.parse(LEAST.encode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LEAST + "limits: {run_gib: 3}", "'limits.run_gib'; did you mean 'run_gb'?"),
        (LEAST + "policy: [{partiton: a}]", "did you mean 'partition'?"),
        (LEAST + "limits: {run_gb: 3GB}", "limits.run_gb"),
        (LEAST + "spool: /d", "line 4: 'spool' is given twice"),
        (LEAST + "policy: [{partition: a, percent: 5, request: trch}]", "did you mean 'torch'?"),
        (LEAST.replace("/a", "/a/{usr}"), "did you mean 'user'?"),
        (LEAST.replace("/b", "/c/spool"), "inside each other"),
        (LEAST.replace("/b", "b"), "'spool' must be the absolute path"),
        (LEAST + "timing: {stall: 1:30}", "timing.stall"),
        ("archive: /a", "missing `spool`"),
        ("", "needs the keys"),
        ("a: " + "[" * 5000, "not valid YAML"),
    ],
    ids=range(12),
)
def test_a_mistake_names_its_key(text, message):
    with pytest.raises(BadSiteFile) as caught:
        _config.parse(text.encode())
    assert message in str(caught.value)


def test_names_stay_as_they_are_written_and_numbers_are_decimal():
    site = _config.parse(
        LEAST.encode()
        + b"allow: {accounts: [0123, 12:30, no, 1_000, 1e3, 2026-01-01], users: [1001]}\nnotify: [sleep, 010]\n"
        + b"retention: {trace_days: 030, report_days: null, user_gb: 1e3}\nlimits: {files: 10_000, windows: 0x10}\n"
        + b"policy: [{partition: 007, percent: 08, request: off}]"
    )
    assert site.allow.accounts == ["0123", "12:30", "no", "1_000", "1e3", "2026-01-01"]
    assert (site.allow.users, site.notify, site.policy) == (
        ["1001"],
        ["sleep", "010"],
        [_config.Policy("007", 8, "off")],
    )
    assert (site.retention, site.limits.files, site.limits.windows) == (_config.Retention(30, None, 1000), 10_000, 16)


@given(st.binary(max_size=40) | st.text("limts: {}[]-&*!,\n0a", max_size=40).map(str.encode))
def test_any_ending_gives_a_site_or_a_message(ending):
    with contextlib.suppress(BadSiteFile):
        assert _config.parse(LEAST.encode() + ending).spool == "/b"


def test_host_lists_expand():
    assert _slurm.expand_hosts("n[08-10,3],gpu,r[1-2]x[1]") == ["n08", "n09", "n10", "n3", "gpu", "r1x1", "r2x1"]
    assert len(_slurm.expand_hosts("n[0-99999999999]")) == _slurm.MAX_HOSTS
