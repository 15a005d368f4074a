"""`fleet --metrics` and the Grafana dashboard, checked by Prometheus's own promtool."""

import json
import os
import re
import subprocess

import pytest

from ledgers import add_run, cost
from profagent._report import fleet_metrics
from support import ROOT, need, profagent, promtool

DASHBOARD = json.loads((ROOT / "config/grafana-dashboard.json").read_text())


def samples_of(folder):
    profagent("fleet", "--days", 30, "--metrics", folder / "fleet.prom")
    text = (folder / "fleet.prom").read_text()
    checked = subprocess.run([promtool(), "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "") and (folder / "fleet.prom").stat().st_mode & 0o004
    return {name: float(value) for name, value in re.findall(r"^(profagent.*) (\S+)$", text, re.M)}


@pytest.fixture
def archive(tmp_path):
    need(os.geteuid() == 0, "root, whose folders count as runs of the user that they name")
    add_run(tmp_path / "archive", 1, costs=[cost("loader_starvation", "input", 0.5), cost("pauses", "logging", 0.1)])
    add_run(tmp_path / "archive", 2, user="bob", account="speech", verdict="cannot tell")
    add_run(tmp_path / "archive", 3, days_ago=31, costs=[cost("pauses", "logging", 0.1)])
    return tmp_path / "archive"


def test_labels_stay_bounded_and_one_user_crowds_out_nobody(archive, tmp_path):
    for job in range(150):
        invented = f'{job}"\\\n}} 1\u2028{"x" * 500}'
        add_run(archive, job, user="eve", account=invented, hours=5000, costs=[cost("rule", invented, 1)])
    samples = samples_of(tmp_path)
    assert samples['profagent_fleet_lost_gpu_seconds{account="vision",cause="input"}'] == 40 * 3600
    assert samples['profagent_fleet_unjudged_node_seconds{account="speech"}'] == 20 * 3600
    assert not [name for name in samples if "lost" in name and "speech" in name] and max(map(len, samples)) < 250
    runs = {name: value for name, value in samples.items() if name.startswith("profagent_fleet_runs")}
    assert (len(runs), sum(runs.values())) == (fleet_metrics.MOST_ACCOUNTS + 1, 152)
    assert len({name.partition("cause=")[2] for name in samples} - {""}) == fleet_metrics.MOST_CAUSES + 1
    refused = profagent("fleet", "--metrics", archive / "ada/lab/1.0/run.json", check=False)
    assert "holds something other than metrics" in refused.stderr


def test_each_query_of_the_dashboard_gives_a_result_from_the_real_metrics(archive, tmp_path):
    samples = samples_of(tmp_path)
    named = set(re.findall(r"profagent_\w+", json.dumps(DASHBOARD).replace("${unit}", "gpu")))
    assert named <= {name.partition("{")[0] for name in samples}

    def case(query, unit, value):
        query = query.replace("${unit}", unit).replace("$account", ".*")
        return {"expr": query, "eval_time": "0m", "exp_samples": [{"labels": "{}", "value": value}]}

    queries = {panel["title"]: [target["expr"] for target in panel["targets"]] for panel in DASHBOARD["panels"]}
    cases = [
        case(f"count({query}) > bool 0", unit, 1)
        for unit in ("gpu", "node")
        for each in queries.values()
        for query in each
    ]
    cases += [case(*queries["Hours used"], "gpu", 160), case(*queries["Hours lost"], "node", 12)]
    series = [{"series": name, "values": f"{value:f}"} for name, value in samples.items()]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": cases}
    (tmp_path / "test.yaml").write_text(json.dumps({"tests": [test]}))
    done = subprocess.run([promtool(), "test", "rules", tmp_path / "test.yaml"], capture_output=True, text=True)
    assert done.returncode == 0 and len(cases) > 25, done.stdout + done.stderr
