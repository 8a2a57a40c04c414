import logging
import shutil
import signal
from unittest.mock import patch

import pytest
from processes import assert_as_undisturbed, wait_for

from clusternet_ray.study.compute.resources import Resources
from clusternet_ray.study.compute.runtime import ray_session
from clusternet_ray.study.compute.schedule import Schedule
from clusternet_ray.study.folder import Study
from clusternet_ray.study.sweep import sweep
from clusternet_ray.study.tracking.runs import Runs
from clusternet_ray.study.tracking.stores import Store


def test_a_notebook_finds_its_ray_mlflow_and_optuna_as_they_were(grid, tmp_path, request):
    import mlflow
    import optuna
    import ray

    study = shutil.copytree(grid[1], tmp_path / "study")
    (study / "trials" / "2" / "fold-1.safetensors").unlink()
    own = f"sqlite:///{shutil.copy(study / 'mlflow.db', tmp_path / 'own.db')}"
    request.addfinalizer(lambda: mlflow.set_tracking_uri(None))
    mlflow.set_tracking_uri(own)
    optuna.logging.set_verbosity(logging.INFO)
    handler = signal.getsignal(signal.SIGUSR1)

    with (
        ray_session(Resources(cpus=1)),
        mlflow.start_run(experiment_id="1") as run,
        mlflow.set_active_model(name="theirs") as theirs,
    ):
        # A notebook keeps the traceback, and with it all that Tune holds.
        with patch.object(Schedule, "finish", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt) as _kept:
            sweep(grid[0][1], study, grid[0][3])
        wait_for(lambda: ray.available_resources().get("CPU") == 1, "the CPU to be free")
        sweep(grid[0][1], study, grid[0][3])
        refilled = shutil.copytree(study, tmp_path / "refilled", ignore=shutil.ignore_patterns("mlflow.db"))
        Runs(Store.of(Study.open(refilled))).refill()
        assert ray.is_initialized()
        assert (mlflow.active_run(), mlflow.get_tracking_uri()) == (run, own)
        assert not mlflow.get_run(run.info.run_id).data.metrics
    assert (optuna.logging.get_verbosity(), signal.getsignal(signal.SIGUSR1)) == (logging.INFO, handler)
    assert Store.of(Study.open(study)).server is None
    assert not any(theirs.model_id.encode() in (folder / "mlflow.db").read_bytes() for folder in (study, refilled))
    assert_as_undisturbed(study, grid[1])
