"""The private parts of Ray and MLflow that we rely on. One of these tests fails when a new version moves them."""

import ipaddress
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import requests

import clusternet_ray as cn
from clusternet_ray.study.compute.resources import Resources
from clusternet_ray.study.compute.runtime import ray_session
from clusternet_ray.study.tracking.safeguards import DATABASE, LOCATIONS, PANEL_WAS_SHOWN, prepare_database

STORED = Path(__file__).parents[1] / "fixtures" / "format-1" / "study"
# After reading a new schema for tables that reach outward or hold a location, put its revision here.
REVIEWED_SCHEMA = "a8f7c2d654e9"
INTRUDING = """
import sys, ray._raylet
ray._raylet.GcsClient(address=sys.argv[1]).internal_kv_keys(b"", None, timeout=20)
"""


def test_ray_stays_private_although_it_was_imported_with_its_defaults(monkeypatch):
    import ray
    from ray._private import ray_constants
    from ray._private.runtime_env import uv_runtime_env_hook

    asked_for_uv = []
    monkeypatch.setattr(uv_runtime_env_hook, "_get_uv_run_cmdline", lambda: asked_for_uv.append(True))
    monkeypatch.setattr(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    earlier = set(psutil.Process().children(recursive=True))
    with ray_session(Resources(cpus=1)):
        started = set(psutil.Process().children(recursive=True)) - earlier
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in started)
        assert ipaddress.ip_address(ray.nodes()[0]["NodeManagerAddress"]).is_loopback
        assert not ray_constants.ENABLE_RAY_CLUSTER
        assert not asked_for_uv

        command = [sys.executable, "-c", INTRUDING, ray.get_runtime_context().gcs_address]
        assert subprocess.run(command, capture_output=True, timeout=120).returncode == 0
        env = os.environ | {"RAY_AUTH_TOKEN": "another"}
        refused = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert refused.returncode != 0
        assert re.search("authentic|token", refused.stderr, re.IGNORECASE)
    assert ray_constants.ENABLE_RAY_CLUSTER
    assert ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV


def test_mlflow_s_tables_are_those_that_were_reviewed(tmp_path):
    prepare_database(tmp_path)
    with closing(sqlite3.connect(tmp_path / DATABASE)) as database:
        assert database.execute("SELECT version_num FROM alembic_version").fetchall() == [(REVIEWED_SCHEMA,)]
        for table, column, _ in LOCATIONS:
            database.execute(f"SELECT {column} FROM {table}")


def test_mlflow_s_ui_shows_the_study_and_has_no_assistant(tmp_path, monkeypatch):
    from mlflow.server.assistant.api import assistant_router

    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    assistant = "/ajax-api/3.0/mlflow/assistant/config"
    assert assistant in [route.path for route in assistant_router.routes]
    with cn.ui(shutil.copytree(STORED, tmp_path / "study"), 0) as link, requests.Session() as session:
        server = f"http://{urlsplit(link).netloc}"
        assert PANEL_WAS_SHOWN in session.get(link, timeout=60).text
        assert session.get(server + assistant, timeout=60).status_code == 404
        found = session.post(f"{server}/api/2.0/mlflow/runs/search", json={"experiment_ids": ["1"]}, timeout=60)
        assert len(found.json()["runs"]) == 3  # two trials and the study
