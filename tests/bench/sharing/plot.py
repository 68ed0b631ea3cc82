"""Draws the results that the sharing benchmark saved, as an SVG for light and dark pages."""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

_TEXT, _OURS, _THEIRS = "#777f89", "#e06c1f", "#8c959f"
_COLUMNS = 2
_PANEL_WIDTH, _PANEL_HEIGHT, _FOOTER = 400, 128, 16
_LABEL_WIDTH, _BAR_WIDTH, _BAR_HEIGHT, _LINE = 112, 200, 15, 22


class Panel(NamedTuple):
    title: str
    unit: str
    bars: dict[str, float]  # those of kiln have names that begin with it


def _panels(results: Any) -> Iterator[Panel]:
    def sides(scenario: str) -> dict[str, Any]:
        return {side: figures[scenario] for side, figures in results["sides"].items() if scenario in figures}

    if decode := {side: figures["many"] for side, figures in sides("decode").items()}:
        title = f"{results.get('processes', 8)} processes, one {results['step_bytes'] / 1e9:.2g} GB model"
        yield Panel(title, "steps/s in all", {side: each["rate"] for side, each in decode.items()})
        yield Panel("Their memory", "GiB", {side: each["mib"] / 1024 for side, each in decode.items()})
    if hog := sides("hog"):
        bars = {side: figures["beside"]["p99_ms"] for side, figures in hog.items()}
        yield Panel("An interactive step beside a hog", "p99 in ms", bars)
    if generate := sides("generate").get("kiln"):
        rates = generate["with_prompts"]
        bars = {"kiln, 1 process": rates["one"]["rate"], f"kiln, {results['streams']}": rates["many"]["rate"]}
        yield Panel(f"Generating, {results['model']} shape", "tokens/s in all", bars)


def _draw(panel: Panel) -> Iterator[str]:
    yield f'<text y="16"><tspan font-weight="bold">{escape(panel.title)}</tspan>: {panel.unit}</text>'
    for row, (name, value) in enumerate(panel.bars.items()):
        top, width = 30 + row * _LINE, max(1, round(_BAR_WIDTH * value / max(panel.bars.values())))
        colour, baseline = _OURS if name.startswith("kiln") else _THEIRS, top + _BAR_HEIGHT - 3
        figure = f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
        yield f'<text y="{baseline}">{escape(name)}</text>'
        yield f'<rect x="{_LABEL_WIDTH}" y="{top}" width="{width}" height="{_BAR_HEIGHT}" fill="{colour}"/>'
        yield f'<text x="{_LABEL_WIDTH + width + 6}" y="{baseline}">{figure}</text>'


def plot(results: Any) -> str:
    panels = list(_panels(results))
    if not panels:
        raise ValueError("the results have none of decode, hog and generate")
    width, height = _COLUMNS * _PANEL_WIDTH, -(-len(panels) // _COLUMNS) * _PANEL_HEIGHT + _FOOTER
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="{_TEXT}">'
    ]
    for number, panel in enumerate(panels):
        row, column = divmod(number, _COLUMNS)
        lines += [
            f'<g transform="translate({column * _PANEL_WIDTH} {row * _PANEL_HEIGHT})">',
            *_draw(panel),
            "</g>",
        ]
    lines += [f'<text y="{height - 8}" font-size="11">Measured on {escape(results["name"])}</text>', "</svg>"]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    try:
        options.svg.write_text(plot(json.loads(options.json.read_bytes())))
    except KeyError as key:
        parser.error(f"{options.json} lacks the field {key}")
    except (OSError, ValueError) as failure:
        parser.error(f"cannot draw {options.json}: {failure}")


if __name__ == "__main__":
    main()
