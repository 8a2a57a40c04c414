"""Add an exported model to MLflow's model registry."""

import tempfile
from pathlib import Path

from clusternet_ray.errors import Unfinished
from clusternet_ray.study.chatter import chatter_to_log
from clusternet_ray.study.record.study import Study
from clusternet_ray.study.record.trial import Trial
from clusternet_ray.study.tracking.runs import Runs
from clusternet_ray.study.tracking.stores import Store, server_from_environment
from clusternet_ray.version import __version__


def register_model(study: Study, trial: Trial, model: Path, name: str) -> str:
    """Returns the new version's `models:/` URI."""
    store = Store.of(study, server_from_environment())
    with chatter_to_log(study.folder), store.environment(), tempfile.TemporaryDirectory() as scratch:
        import mlflow

        mlflow.pyfunc.save_model(
            Path(scratch, "model"),
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            artifacts={"model": str(model.absolute())},
            pip_requirements=[f"clusternet-ray>={__version__}"],  # else MLflow pins a torch that pip cannot find
        )
        try:
            runs = Runs(store)
            runs.log(trial)
            client, run = runs.client, runs.run_id(trial.number)
            try:
                client.create_registered_model(name)
            except mlflow.MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            place = f"models/{Path(scratch).name}"  # a later export must not replace an earlier version's files
            client.log_artifacts(run, str(Path(scratch, "model")), place)
            version = client.create_model_version(name, f"{client.get_run(run).info.artifact_uri}/{place}", run)
        except mlflow.MlflowException as error:
            reason = store.hide_login(error.message)[:300]
            raise Unfinished(f"{model} is written, but MLflow did not register it: {reason}") from None
    return f"models:/{name}/{version.version}"
