import os
import sys

import requests
from processes import CLUSTERNET, Background, free_port, is_listening, run, run_states

import clusternet_ray.study  # noqa: F401  (switches telemetry off)

PASSWORD = "s3cret-pass@word"


def test_runs_reach_a_server_with_a_login_that_was_down_during_training(grid, tmp_path):
    port, study = free_port(), tmp_path / "study"
    (tmp_path / "auth.ini").write_text(
        f"[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///{tmp_path}/auth.db\nadmin_username = admin\n"
        f"admin_password = {PASSWORD}\nauthorization_function = mlflow.server.auth:authenticate_request_basic_auth\n"
    )
    command = [sys.executable, "-m", "mlflow", "server", "--app-name", "basic-auth", "--host", "127.0.0.1"]
    command += ["--port", port, "--workers", 1, "--backend-store-uri", f"sqlite:///{tmp_path}/server.db"]
    command += ["--artifacts-destination", tmp_path / "artifacts"]
    env = {"MLFLOW_AUTH_CONFIG_PATH": str(tmp_path / "auth.ini"), "MLFLOW_FLASK_SERVER_SECRET_KEY": "key"}
    uri = f"http://admin:{PASSWORD.replace('@', '%40')}@127.0.0.1:{port}"

    with Background([*CLUSTERNET, *grid[0], "--out", study, "--tracking-uri", uri], tmp_path / "log") as sweep:
        sweep.until((study / "summary.json").exists)
        with Background(command, tmp_path / "server.log", env) as server:
            server.until(lambda: is_listening(port))
            assert sweep.finish() == 0, sweep.log.read_text()
            assert (
                requests.get(f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get", timeout=60).status_code == 401
            )
            login = {"MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": PASSWORD}
            address = f"http://127.0.0.1:{port}"
            named = ["--tracking-uri", address]
            output = run("report", study, "--out", tmp_path / "page.html", *named, env=os.environ | login)
            output += run("export", study, "--out", tmp_path / "m", "--register", "m", *named, env=os.environ | login)
            login["MLFLOW_TRACKING_URI"] = address
            output += run(*grid[0], "--out", study, env=os.environ | login)
            output += run("ui", study, "--no-browser", env=os.environ | login)
            refusal = run(
                *grid[0], "--out", study, code=3, env=os.environ | login | {"MLFLOW_TRACKING_PASSWORD": "s3cret"}
            )

    assert f"http://127.0.0.1:{port}/#/experiments/" in output
    assert "MLFLOW_TRACKING_PASSWORD" in refusal
    assert run_states(tmp_path / "server.db") == [(number, "FINISHED") for number in (1, 2, 3)]
    assert len(list((tmp_path / "artifacts").rglob("test_confusion.csv"))) == 3
    assert [len(list((tmp_path / "artifacts").rglob(name))) for name in ("page.html", "MLmodel")] == [2, 1]
    assert not (study / "mlflow.db").exists()
    written = [
        path.read_bytes() for path in (*study.rglob("*"), tmp_path / "log", tmp_path / "server.db") if path.is_file()
    ]
    assert not any(b"s3cret" in content for content in [*written, (output + refusal).encode()])
