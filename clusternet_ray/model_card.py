"""What a model says about itself: the card in its folder, and its warning if its study showed nothing."""

import re
from collections.abc import Mapping
from typing import Any

from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.stats.intervals import interval

CARD = "model-card.md"
_VERDICTS = {
    "different": "The study found that the classes differ.",
    "not shown": "The study did not show that the classes differ.",
    "too few groups": "The study had too few groups to tell whether the classes differ.",
    "confounded": "In the study, each class had batches of its own, so the model may have learnt the batch.",
}


def caution(provenance: Mapping[str, Any]) -> str | None:
    """None for a model that has earned trust, or that does not know its study's verdict."""
    scores = provenance.get("study_scores") or {}
    if "verdict" not in scores or (scores["verdict"] == "different" and scores["auroc"]["low"] > 0.5):
        return None
    why = "Its score could come from guessing." if scores["verdict"] == "different" else _VERDICTS[scores["verdict"]]
    return f"This model was not shown to beat chance. {why} Do not rely on its answers."


def _quoted(name: object) -> str:
    """As code, so that no name is taken for Markdown or HTML."""
    text = " ".join(str(name).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def model_card(description: Mapping[str, Any], declines: bool) -> str:
    """From the contents of model.json."""
    layout, provenance = description["layout"], description["provenance"]
    unit = {"nm": "in nm", "px": "in camera pixels", None: "with no stated unit"}[layout["unit"]]
    channels = f"the channels {', '.join(map(_quoted, layout['channels']))}" if layout["channels"] else "one channel"
    lines = [
        "# A ClusterNet model",
        f"It sorts samples of localizations into these classes: {', '.join(map(_quoted, description['classes']))}."
        + (" **It was trained on simulated data.**" if provenance.get("simulated") else ""),
        "```\nclusternet predict THIS_FOLDER DATA --out predictions.csv\n```",
        "## The data that it expects",
        f"A sample is one cell or structure, in {layout['dimensions']}D, {unit}, with {channels}.",
    ]
    if familiar := description["familiar"]:
        fewest, most = familiar["localizations"]
        lines[-1] += f" The training samples had {fewest:,.0f} to {most:,.0f} localizations."
    if steps := ReadOptions.from_json(description["reading"]).steps:
        options = ", ".join(_quoted(f"{name} = {value}") for name, value in steps.items())
        lines[-1] += f" They were read with {options}."
    lines.append("## How well it does")
    if scores := provenance.get("study_scores"):
        groups = f" from {scores['groups']:,} groups" if scores["groups"] else ", taken to be independent,"
        sentences = [
            _VERDICTS.get(scores.get("verdict", ""), ""),
            f"Cross-validation of {scores['samples']:,} samples{groups} gave an AUROC of {interval(scores['auroc'])}",
            f"and a balanced accuracy of {interval(scores['balanced_accuracy'])}. The brackets hold 95% intervals.",
            f"Guessing would score 0.50 and {1 / len(description['classes']):.2f}.",
        ]
        if not provenance.get("is_best", True) or len(description["networks"]) == 1:
            sentences.append(
                "These are the study's scores. This model is not its best trial's ensemble, and may do worse."
            )
        lines.append(" ".join(filter(None, sentences)))
    else:
        lines.append("It has not been scored. Test it on labelled samples with `clusternet evaluate`.")
    if warning := caution(provenance):
        lines.append(f"**{warning}**")
    limits = [
        "Its scores hold for samples that are prepared and imaged like the training samples. After any change, test it "
        "on labelled samples with `clusternet evaluate`.",
        "Its probabilities take all classes to be equally common. Give the real frequencies with `--frequency`.",
        "It declines samples that are plainly unlike its training data. "
        "It can still give one of its classes to a similar kind that it has never seen."
        if declines
        else "It gives one of its classes to any sample, however unlike its training data.",
        "It is a tool for research, and has not been validated for diagnosis.",
    ]
    return "\n\n".join([*lines, "## Limits", "\n".join(f"- {limit}" for limit in limits)]) + "\n"
