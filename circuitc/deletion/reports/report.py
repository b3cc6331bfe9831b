"""One self-contained HTML page about one measurement."""

import html
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circuitc.deletion.predicting.predictor import relative_error
from circuitc.deletion.predicting.response import GroupEffect, Response, predict_all
from circuitc.deletion.prediction import UnreliablePrediction
from circuitc.deletion.reports.pages import page
from circuitc.deletion.stability import Stability
from circuitc.deletion.storing.design import Design
from circuitc.extras import require
from circuitc.training.units import Deletion

_BLUE, _ORANGE = "#1f6fb2", "#d1600f"
_STYLE = """
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); gap: 0 2.5rem }
svg { width: 100%; height: auto } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .2rem .5rem; border-bottom: 1px solid #dfe3e8 }
td:nth-last-child(2) { overflow-wrap: anywhere } section:has(.groups) { grid-column: 1 / -1 }
th:last-child, td:last-child { text-align: right; font-variant-numeric: tabular-nums }
@media (max-width: 34rem) {
  .groups tr { display: grid; grid-template-columns: 1fr auto 11rem; border-bottom: 1px solid #dfe3e8 }
  .groups tr > * { border: 0; white-space: nowrap } .groups th:nth-child(3) { display: none }
  .groups tr > :first-child { white-space: normal }
  .groups td:nth-child(3) { grid-area: 2 / 1 / 3 / -1; white-space: normal; color: #4a5565 } }
"""


def render(
    response: Response,
    design: Design,
    stability: Stability,
    title: str,
    delete: Any,
    retrain: Callable[[Sequence[Deletion]], np.ndarray] | None,
) -> str:
    effects, (helpful, harmful) = response.effects, response.extremes()
    deletion = (
        Deletion(helpful, np.ones(len(helpful))) if delete is None else response._units.deletion(delete)
    )
    fractions = np.linspace(0, 1, 21)
    path = [Deletion(deletion.positions, deletion.amounts * fraction) for fraction in fractions]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnreliablePrediction)  # the page shows them
        curve = predict_all([response], path, several=False)
    predictor = response._predictor
    is_group, truth, predicted = predictor.stored.is_group, predictor.changes, predictor.held_out
    retrained = retrain(path[::4])[:, 0, 0] if retrain else None

    def draw_checks(axes: Any) -> None:
        axes.axline((0, 0), slope=1, color="#9aa3af", linewidth=1)
        for chosen, color, label in ((is_group, _ORANGE, "groups"), (~is_group, _BLUE, "random sets")):
            if chosen.any():
                axes.scatter(truth[chosen], predicted[chosen], s=14, color=color, alpha=0.7, label=label)
        axes.set(xlabel="change on retraining", ylabel="predicted change")
        axes.legend(frameon=False)

    def error(chosen: np.ndarray, what: str) -> str:
        value = relative_error((predicted - truth)[chosen], truth[chosen])
        return f" The relative error on {chosen.sum()} {what} is {value:.2f}." if chosen.any() else ""

    def draw_curve(axes: Any) -> None:
        if np.isfinite(curve.interval).all():
            axes.fill_between(
                fractions, *curve.interval, color=_BLUE, alpha=0.15, linewidth=0, label="95% interval"
            )
        axes.plot(fractions, curve.after, color=_BLUE, label="predicted")
        if retrained is not None:
            axes.plot(fractions[::4], retrained, "o", color=_ORANGE, label="retrained")
        axes.set(xlabel="downweight (1 deletes)", ylabel="measurement")
        axes.legend(frameon=False)

    def draw_stability(axes: Any) -> None:
        norms = stability.norms
        orders = range(1, len(norms) + 1)
        axes.plot(orders, norms, "o-", color=_BLUE)
        axes.set(
            xlabel="order",
            ylabel="estimated norm",
            xticks=orders,
            yscale="log" if min(norms) > 0 else "linear",
        )

    def table(positions: Sequence[int] | np.ndarray) -> str:
        ids, labels = response._units.ids, response._units.labels
        rows = "".join(
            f"<tr><td>{html.escape(str(ids[i]))}</td><td>{html.escape(labels[i])}</td><td>{effects[i]:+.4g}</td></tr>"
            for i in positions
        )
        return f"<table><tr><th>id</th><th>unit</th><th>change if deleted</th></tr>{rows}</table>"

    chosen = "the most helpful units" if delete is None else f"the {len(deletion.positions)} chosen units"
    sections = [
        (
            "Most helpful",
            "Deleting one of these raises the measurement.",
            table(helpful),
        ),
        ("Most harmful", "Deleting one of these lowers the measurement.", table(harmful)),
        (
            "Predicted against retrained",
            "Each stored retraining, predicted as if it were not stored."
            f"{error(~is_group, 'random sets')}{error(is_group, 'groups')}",
            _figure(draw_checks),
        ),
        ("Deletion curve", f"The measurement as {chosen} are downweighted together.", _figure(draw_curve)),
        (
            "Stability",
            f"Sound predictions need small figures here: {stability}.",
            _figure(draw_stability) if stability.norms else "",
        ),
    ]
    if groups := response.groups():
        note = "Each change is a real retraining's. A small group with a large change may be a backdoor."
        sections.insert(0, ("Groups that matter", note, _group_table(groups)))
    body = "".join(
        f"<section><h2>{name}</h2><p>{note}</p>{content}</section>" for name, note, content in sections
    )
    introduction = f"<p>With all the data it is {curve.before[0]:.6g}. The sketch holds {design}.</p>"
    return page(title, introduction, curve.warnings, body, _STYLE)


def _group_table(groups: Sequence[GroupEffect]) -> str:
    rows = "".join(
        f"<tr><td>{html.escape(group.name)}</td><td>{len(group.ids)}</td>"
        f"<td>{html.escape(group.examples())}</td><td>{group.change:+.4g}</td></tr>"
        for group in groups
    )
    heads = "".join(f"<th>{name}</th>" for name in ("group", "units", "some of them", "change if deleted"))
    return f'<table class="groups"><tr>{heads}</tr>{rows}</table>'


def _figure(draw: Callable[[Any], None]) -> str:
    figure = require("matplotlib.figure", "plot").Figure(figsize=(5, 3.3), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    draw(axes)
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
