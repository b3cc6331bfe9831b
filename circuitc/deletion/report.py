"""One self-contained HTML page about one measurement."""

from __future__ import annotations

import html
import io
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from circuitc.deletion.prediction import UnreliablePrediction
from circuitc.deletion.validation import Validation
from circuitc.extras import require
from circuitc.training.parameters import Measurement
from circuitc.training.units import Deletion

if TYPE_CHECKING:
    from circuitc.deletion.learner import Learner
    from circuitc.deletion.sketches import Sketch

_BLUE, _ORANGE = "#1f6fb2", "#d1600f"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 62rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin-bottom: 0 } h2 { font-size: 1.1rem; margin-bottom: 0 }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); gap: 0 2.5rem }
p { color: #4a5565; margin: .3rem 0 } svg { width: 100%; height: auto }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .2rem .5rem; border-bottom: 1px solid #dfe3e8 }
th:last-child, td:last-child { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.warning { color: #7a2e00; background: #fff1e5; border-left: 4px solid #d1600f; padding: .6rem 1rem }
footer { margin-top: 2rem }
"""


def render(sketch: Sketch, query: Measurement, title: str, delete: Any, learner: Learner | None) -> str:
    response = sketch.measure(query)
    effects, (helpful, harmful) = response.effects, response.extremes()
    deletion = Deletion(helpful, np.ones(len(helpful))) if delete is None else sketch._units.deletion(delete)
    fractions = np.linspace(0, 1, 21)
    path = [Deletion(deletion.positions, deletion.amounts * fraction) for fraction in fractions]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnreliablePrediction)  # the page shows them
        curve = sketch.predict_many(query, path)
        stored = sketch.predict_many(query, sketch._calibration_sets)
    checks = Validation.of(stored, response._retrained)
    retrained = None
    if learner is not None:
        sketch._require_made_by(learner)
        retrained = learner.retrain_many(query, path[::4])

    def draw_checks(axes: Any) -> None:
        truth, predicted = checks.retrained - checks.before, checks.predicted - checks.before
        axes.axline((0, 0), slope=1, color="#9aa3af", linewidth=1)
        axes.scatter(truth, predicted, s=14, color=_BLUE, alpha=0.7)
        axes.set(xlabel="change on retraining", ylabel="predicted change")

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
        norms = sketch.stability.norms
        orders = range(1, len(norms) + 1)
        axes.plot(orders, norms, "o-", color=_BLUE)
        axes.set(
            xlabel="order",
            ylabel="estimated norm",
            xticks=orders,
            yscale="log" if min(norms) > 0 else "linear",
        )

    def table(positions: Sequence[int] | np.ndarray) -> str:
        ids, labels = sketch.ids, sketch.labels
        rows = "".join(
            f"<tr><td>{html.escape(str(ids[i]))}</td><td>{html.escape(labels[i])}</td><td>{effects[i]:+.4g}</td></tr>"
            for i in positions
        )
        return f"<table><tr><th>id</th><th>unit</th><th>change if deleted</th></tr>{rows}</table>"

    chosen = "the most helpful units" if delete is None else f"the {len(deletion.positions)} chosen units"
    sizes = [len(own.positions) for own in sketch._calibration_sets]
    sections = [
        (
            "Most helpful",
            "Deleting one of these raises the measurement; for a loss, that is worse.",
            table(helpful),
        ),
        ("Most harmful", "Deleting one of these lowers the measurement.", table(harmful)),
        (
            "Predicted against retrained",
            f"{len(sizes)} random sets of {min(sizes)} to {max(sizes)} units, unseen by the predictions. "
            f"Relative error {checks.error:.2f}, rank correlation {checks.lds:.2f}.",
            _figure(draw_checks),
        ),
        ("Deletion curve", f"The measurement as {chosen} are downweighted together.", _figure(draw_curve)),
        (
            "Stability",
            "The size of the parameters' Taylor coefficients. The method is sound when they fall; "
            f"here each is {sketch.stability.growth:.2g} times the last.",
            _figure(draw_stability),
        ),
    ]
    body = "".join(
        f"<section><h2>{name}</h2><p>{note}</p>{content}</section>" for name, note, content in sections
    )
    cautions = "".join(f'<p class="warning">Warning: {html.escape(text)}.</p>' for text in curve.warnings)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style><h1>{html.escape(title)}</h1>"
        f"<p>With all the data it is {curve.before[0]:.6g}. The sketch holds {sketch.design}.</p>"
        f"{cautions}<main>{body}</main><footer><p>These are predictions, not certified removals. "
        "This page shows training data, and is as sensitive as that data.</p></footer></html>\n"
    )


def _figure(draw: Callable[[Any], None]) -> str:
    figure = require("matplotlib.figure", "plot").Figure(figsize=(5, 3.3), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    draw(axes)
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
