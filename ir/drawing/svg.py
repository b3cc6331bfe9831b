"""SVG, with no script, style sheet or id, so that any number of pictures can share a page."""

import itertools
from collections import Counter
from html import escape

from circuitc.ir.circuit import Circuit
from circuitc.ir.drawing.layout import lay_out
from circuitc.ir.drawing.panels import Box, Panel, panels

_LETTER = 7.3  # the width of a character of 12-pixel monospace type
_ROW, _MARGIN, _TITLE = 66, 16, 26
_INK, _FAINT = "#222222", "#6f6f6f"


def to_svg(circuit: Circuit, limit: int) -> str:
    parts, left, tallest = [], 4.0, 0.0
    for panel in panels(circuit, limit):
        elements, width, height = _draw(panel)
        parts += [f'<g transform="translate({left:.0f},4)">', *elements, "</g>"]
        left, tallest = left + width + 8, max(tallest, height + 8)
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left:.0f}" height="{tallest:.0f}" '
        f'viewBox="0 0 {left:.0f} {tallest:.0f}" font-family="monospace">'
    )
    return "\n".join([head, *parts, "</svg>", ""])


def _width(box: Box) -> float:
    return max(map(len, box.lines)) * _LETTER + 18


def _height(box: Box) -> float:
    return 10 + 13 * len(box.lines)


def _text(x: float, y: float, text: str, size: int, colour: str, anchor: str = "middle") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} font-size="{size}" fill="{colour}">{escape(text)}</text>'


def _rectangle(x: float, y: float, width: float, height: float, fill: str, line: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} rx="6" fill="{fill}" stroke="{line}"/>'


def _draw(panel: Panel) -> tuple[list[str], float, float]:
    layout = lay_out([_width(box) for box in panel.boxes], [edge[:2] for edge in panel.edges])
    xs = [centre + _MARGIN for centre in layout.centres]
    ys = [_TITLE + _MARGIN + 10 + row * _ROW for row in layout.rows]
    width = max(layout.width, len(panel.title) * _LETTER) + 2 * _MARGIN
    height = max(ys, default=_TITLE) + 2 * _MARGIN
    elements = [
        _rectangle(0, 0, width, height, "#ffffff", "#c8c8c8"),
        _text(10, 18, panel.title, 12, _INK, "start"),
    ]
    labels = []
    # Edges enter a box side by side, in the order in which they arrive from the left.
    arriving, entered = Counter(edge.end for edge in panel.edges), Counter[int]()
    for edge, route in sorted(zip(panel.edges, layout.routes), key=lambda pair: xs[pair[1][-2]]):
        target = panel.boxes[edge.end]
        entered[edge.end] += 1
        share = entered[edge.end] / (arriving[edge.end] + 1) - 0.5
        x, y = xs[edge.end] + share * _width(target), ys[edge.end] - _height(target) / 2
        points = [(xs[edge.start], ys[edge.start] + _height(panel.boxes[edge.start]) / 2)]
        points += [(xs[place], ys[place] + shift) for place in route[1:-1] for shift in (-14, 14)]
        points.append((x, y - 6))
        curves = "".join(
            f" C{x0:.1f},{(y0 + y1) / 2:.1f} {x1:.1f},{(y0 + y1) / 2:.1f} {x1:.1f},{y1:.1f}"
            for (x0, y0), (x1, y1) in itertools.pairwise(points)
        )
        elements.append(
            f'<path d="M{points[0][0]:.1f},{points[0][1]:.1f}{curves}" fill="none" stroke="{_FAINT}"/>'
        )
        elements.append(f'<path d="M{x:.1f},{y:.1f} l-3,-6 l6,0 z" fill="{_FAINT}"/>')
        if edge.label:
            side = -1 if share < 0 else 1
            labels.append(_text(x + 5 * side, y - 3, edge.label, 9, _FAINT, "end" if side < 0 else "start"))
    for box, x, y in zip(panel.boxes, xs, ys):
        top = y - _height(box) / 2
        elements.append(_rectangle(x - _width(box) / 2, top, _width(box), _height(box), box.fill, _FAINT))
        for line, text in enumerate(box.lines):
            elements.append(
                _text(x, top + 15.5 + 13 * line, text, 10 if line else 12, _FAINT if line else _INK)
            )
    return elements + labels, width, height
