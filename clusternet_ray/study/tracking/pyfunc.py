"""The MLflow model's code. MLflow stores this file beside the exported model, so nothing is pickled.

The model carries a copy of the package too. A program that has already imported a later release runs this file with
that one, so it uses only the package's public names.
"""

from typing import Any

import mlflow
import pandas as pd
from mlflow.pyfunc import PythonModel

import clusternet_ray as cn


class ClusterNetModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self.classifier = cn.Classifier.load(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """One row per localization in, with the column `sample` if there are several; one row per sample out."""
        options = self.classifier.reading.for_new_data(cn.ReadOptions())
        if "sample" in model_input:
            tables = list(model_input.groupby("sample", sort=False, dropna=False))
        else:
            tables = [("table", model_input)]
        samples = [sample for name, table in tables for sample in cn.from_table(table, str(name), options)]
        rows = []
        for found in cn.predict(self.classifier, samples, progress=cn.Progress(quiet=True)):
            probabilities = {f"p_{name}": found.probabilities.get(name) for name in self.classifier.classes}
            rows.append({"sample": found.sample, "predicted": found.predicted, **probabilities, "note": found.note})
        return pd.DataFrame(rows)


mlflow.models.set_model(ClusterNetModel())
