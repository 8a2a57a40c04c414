"""The MLflow model's code. MLflow stores this file beside the exported model, so nothing is pickled.

The model carries a copy of the package too. A program that has already imported a later release runs this file with
that one, so it uses only the package's public names.
"""

import re
import warnings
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
        if "sample" in model_input:
            tables = list(model_input.groupby("sample", sort=False, dropna=False))
        else:
            tables = [("table", model_input)]

        def named(text: str) -> str:
            """`predict` calls the tables "sample 0", "sample 1" and so on."""
            return re.sub(r"^sample (\d+)", lambda number: str(tables[int(number[1])][0]), text)

        classes, rows = self.classifier.classes, []
        frames = [table.reset_index(drop=True) for _, table in tables]
        predictions = cn.predict(self.classifier, frames, progress=cn.Progress(quiet=True))
        for warning in predictions.warnings:
            warnings.warn(warning, stacklevel=2)
        for found in predictions:
            rows.append(
                [named(found.sample), found.predicted, *map(found.probabilities.get, classes), named(found.note)]
            )
        return pd.DataFrame(rows, columns=["sample", "predicted", *(f"p_{name}" for name in classes), "note"])


mlflow.models.set_model(ClusterNetModel())
