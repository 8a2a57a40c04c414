"""Add an exported model to MLflow's model registry."""

import re
import tempfile
from importlib.metadata import requires, version
from pathlib import Path

from clusternet_ray.classifier import Classifier
from clusternet_ray.errors import Unfinished
from clusternet_ray.study.folder import Trial
from clusternet_ray.study.logs import library_output_to_log
from clusternet_ray.study.tracking.runs import Runs
from clusternet_ray.study.tracking.stores import Store

# The model carries our own code. Whatever an index offers under our name is somebody else's.
PACKAGE = Path(__file__).parents[2]
_NOT_FOR_PREDICTION = ("optuna", "ray", "umap-learn")


def _requirements() -> list[str]:
    """The package's own, at the installed versions. No index has a version with a suffix like +cpu."""
    declared = [re.split(r"[^\w.-]", line)[0] for line in requires("clusternet-ray") or () if "extra ==" not in line]
    return [f"{name}=={version(name).partition('+')[0]}" for name in declared if name not in _NOT_FOR_PREDICTION]


def register_model(store: Store, trial: Trial, classifier: Classifier, name: str) -> str:
    """Returns the new version's `models:/` URI."""
    with library_output_to_log(store.folder), store.environment(), tempfile.TemporaryDirectory() as scratch:
        import mlflow

        # Saved afresh, since the exported folder may also hold files of the user's.
        classifier.save(Path(scratch, "classifier"))
        model = Path(scratch, "model")
        # Named but not required, since an index may offer somebody else's package under a plug-in's name.
        plugins = ", ".join(f"{package} {number}" for package, number in trial.plugin_packages().items())
        needs = {"plugins": plugins} if plugins else None
        mlflow.pyfunc.save_model(
            model,
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            artifacts={"model": str(Path(scratch, "classifier"))},
            code_paths=[str(PACKAGE)],
            pip_requirements=_requirements(),
            metadata=needs,
        )
        try:
            runs = Runs(store)
            client, run = runs.client, runs.run_of(trial)
            try:
                client.create_registered_model(name)
            except mlflow.MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            place = f"models/{Path(scratch).name}"  # a later export must not replace an earlier version's files
            files = [path for path in model.rglob("*") if path.is_file()]
            runs.attach(run, {f"{place}/{path.relative_to(model).as_posix()}": path.read_bytes() for path in files})
            source = f"{client.get_run(run).info.artifact_uri}/{place}"
            added = client.create_model_version(name, source, run, tags=needs)
        except mlflow.MlflowException as error:
            reason = store.hide_login(error.message)[:300]
            raise Unfinished(f"The model is written, but MLflow did not register it: {reason}") from None
    return f"models:/{name}/{added.version}"
