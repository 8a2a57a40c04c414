import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import requests
from processes import CLUSTERNET, Background, wait_for

from clusternet_ray.study.ui import in_browser

UNSHARE = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]


def test_an_embedded_run_listens_on_loopback_only_and_contacts_nobody(grid, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs network namespaces")
    # The product must switch telemetry off by itself. MLflow would also go quiet on seeing that it is being tested.
    env = {name: value for name, value in os.environ.items() if not re.match("RAY_|MLFLOW_|DO_NOT|PYTEST|CI$", name)}
    command = [*UNSHARE, sys.executable, Path(__file__).with_name("isolated.py"), tmp_path, *grid[0], "--trials", 1]
    found = json.loads(subprocess.check_output(list(map(str, command)), env=env))
    assert (found["control"] > 0, found["attempts"]) == (True, 0)
    addresses = [ipaddress.ip_address(address.removeprefix("::ffff:")) for address in found["listeners"]]
    assert addresses
    assert all(address.is_loopback for address in addresses)


def test_the_printed_link_opens_a_table_of_scores_sorted_by_validation(grid, browser, tmp_path):
    study = shutil.copytree(grid[1], tmp_path / "on a laptop")
    with Background([*CLUSTERNET, "ui", study, "--no-browser"], tmp_path / "log") as ui:
        ui.until(lambda: "http" in ui.log.read_text())
        browser.call("Emulation.setDeviceMetricsOverride", width=2400, height=900, deviceScaleFactor=1, mobile=False)
        with patch("webbrowser.open") as launch, in_browser(re.search(r"http\S+", ui.log.read_text())[0]):
            [opened] = wait_for(lambda: launch.call_args).args
            assert "token" not in opened
            browser.open(opened)
            while len(browser.seen("Page.loadEventFired")) < 2:  # the private file, then the page that it leads to
                browser.receive()
        wait_for(lambda: "trial 3: k=10" in browser.evaluate("document.body.innerText"))
        page = browser.evaluate("document.body.innerText")
        panel = browser.evaluate("localStorage.getItem('mlflow.assistant.panelOpen_v1')")
        origin, query, cookies = browser.evaluate("[location.origin, location.search, document.cookie]")
        assistant = requests.get(f"{origin}/ajax-api/3.0/mlflow/assistant/config{query}", timeout=60)
        browser.open("about:blank")
        browser.call("Emulation.clearDeviceMetricsOverride")
        ui.family()
        ui.process.send_signal(signal.SIGINT)
        assert (ui.finish(), "Traceback" in ui.log.read_text()) == (130, False)
        wait_for(lambda: not ui.family(), "the server to end")
    assert (panel or "false", assistant.status_code) == ("false", 404)
    assert "clusternet" not in cookies
    assert "Sort: val_auroc" in page
    assert all(text in page for text in ("test_balanced_accuracy", "trial 1: k=6", "trial 3: k=10"))
