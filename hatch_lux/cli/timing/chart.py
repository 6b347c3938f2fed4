"""Draws time against size as SVG: a panel for each kernel, with a line for each backend and named variant. Pure."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle
from xml.etree.ElementTree import Element, SubElement, tostring

from .messages import BenchResult

_WIDTH = 860
_PANEL_HEIGHT = 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 580, 40, 270  # Of the plot within its panel.
_LINE_HEIGHT = 16
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_PREFIXES = ("", "k", "M", "G", "T")


class _Scale:
    """A logarithmic axis, from one power of ten to another."""

    def __init__(self, values: Sequence[float], start: int, end: int) -> None:
        lowest = math.floor(math.log10(min(values)))
        highest = max(math.ceil(math.log10(max(values))), lowest + 1)
        self.exponents = range(lowest, highest + 1)
        self._start = start
        self._per_decade = (end - start) / (highest - lowest)

    def position(self, value: float) -> float:
        return round(self._start + (math.log10(value) - self.exponents[0]) * self._per_decade, 1)


def svg(results: Sequence[BenchResult]) -> str:
    by_kernel = defaultdict(list)
    for result in results:
        if result.nbytes:
            by_kernel[result.kernel].append(result)
    height = _PANEL_HEIGHT * len(by_kernel)
    root = Element("svg", xmlns="http://www.w3.org/2000/svg", width=str(_WIDTH), height=str(height))
    root.set("style", "font: 12px sans-serif; background: white")
    for index, (kernel, own) in enumerate(by_kernel.items()):
        panel = _add(root, "g", transform=f"translate(0 {index * _PANEL_HEIGHT})")
        _add(panel, "text", kernel, x=_LEFT, y=_TOP - _LINE_HEIGHT, font_weight="bold")
        across = _Scale([result.nbytes for result in own], _LEFT, _RIGHT)
        up = _Scale([result.microseconds for result in own], _BOTTOM, _TOP)
        _draw_axes(panel, across, up)
        _draw_lines(panel, across, up, own)
    return tostring(root, encoding="unicode") + "\n"


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    if text is not None:  # XML has no way to write a control character.
        element.text = "".join(filter(str.isprintable, text))
    return element


def _draw_axes(panel: Element, across: _Scale, up: _Scale) -> None:
    for exponent in across.exponents:
        x = across.position(10**exponent)
        _add(panel, "line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM, stroke="#ddd")
        label = f"{10 ** (exponent % 3)} {_PREFIXES[exponent // 3]}B"
        _add(panel, "text", label, x=x, y=_BOTTOM + _LINE_HEIGHT, text_anchor="middle")
    for exponent in up.exponents:
        y = up.position(10**exponent)
        _add(panel, "line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, stroke="#ddd")
        _add(panel, "text", f"{10**exponent:,} µs", x=_LEFT - 6, y=y + 4, text_anchor="end")
    middle = (_LEFT + _RIGHT) // 2
    _add(panel, "text", "read and written", x=middle, y=_BOTTOM + 2 * _LINE_HEIGHT, text_anchor="middle")


def _draw_lines(panel: Element, across: _Scale, up: _Scale, results: list[BenchResult]) -> None:
    by_name = defaultdict(list)
    for result in sorted(results, key=lambda result: result.nbytes):
        by_name[f"{result.named} on {result.backend}"].append(result)
    for index, (name, color) in enumerate(zip(sorted(by_name), cycle(_COLORS))):
        points = [(across.position(result.nbytes), up.position(result.microseconds)) for result in by_name[name]]
        _add(panel, "polyline", points=" ".join(f"{x},{y}" for x, y in points), fill="none", stroke=color)
        for result, (x, y) in zip(by_name[name], points, strict=True):
            dot = _add(panel, "circle", cx=x, cy=y, r=3, fill=color)
            _add(dot, "title", f"{result.call}: {result.microseconds:,.1f} µs with {result.variant}")
        _add(panel, "text", name, x=_RIGHT + _LINE_HEIGHT, y=_TOP + (index + 1) * _LINE_HEIGHT, fill=color)
