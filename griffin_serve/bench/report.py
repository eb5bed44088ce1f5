"""Show tables and plots in a terminal, or as one HTML file that loads nothing."""

import io
from html import escape
from typing import Any, NamedTuple

import rich.console
import rich.table

_STYLE = """
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem; font: 1rem/1.5 system-ui, sans-serif }
table { margin: 1.5rem 0; border-collapse: collapse; font-variant-numeric: tabular-nums }
caption { font-weight: bold; text-align: left }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #ccc; text-align: right }
th:first-child, td:first-child { padding-left: 0; text-align: left }
svg { max-width: 100%; height: auto }
"""
_PLOTS_ACROSS = 3


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[Any]]


class Curve(NamedTuple):
    label: str
    x: Any
    y: Any
    is_predicted: bool = False


class Plot(NamedTuple):
    title: str
    x_label: str
    y_label: str
    curves: list[Curve]
    x_doubles: bool = False


class Report(NamedTuple):
    title: str
    notes: list[str]
    tables: list[Table]
    plots: list[Plot]


def print_report(report: Report) -> None:
    console = rich.console.Console(markup=False, highlight=False, emoji=False)
    console.print(report.title, style="bold")
    console.print(*report.notes, sep="\n")
    for table in report.tables:
        console.print(f"\n{table.title}", style="bold")
        drawn = rich.table.Table()
        for number, name in enumerate(table.columns):
            drawn.add_column(name, justify="right" if number else "left", overflow="fold")
        for row in table.rows:
            drawn.add_row(*map(_cell, row))
        console.print(drawn)


def as_html(report: Report) -> str:
    def row(tag: str, cells: list[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(_cell(cell))}</{tag}>" for cell in cells) + "</tr>"

    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(report.title)}</title><style>{_STYLE}</style>",
        f"<h1>{escape(report.title)}</h1><p>{'<br>'.join(map(escape, report.notes))}</p>",
        as_svg(report.plots) if report.plots else "",
    ]
    for table in report.tables:
        parts += [f"<table><caption>{escape(table.title)}</caption>", row("th", table.columns)]
        parts += [*(row("td", cells) for cells in table.rows), "</table>"]
    return "\n".join(parts) + "\n"


def as_svg(plots: list[Plot]) -> str:
    import matplotlib  # It takes a second, and only files need it.
    from matplotlib.figure import Figure

    across, down = min(len(plots), _PLOTS_ACROSS), -(-len(plots) // _PLOTS_ACROSS)
    figure = Figure((4 * across, 3.3 * down), layout="constrained")
    for number, plot in enumerate(plots, 1):
        _draw(plot, figure.add_subplot(down, across, number))
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


def _draw(plot: Plot, axes: Any) -> None:
    labels = list(dict.fromkeys(curve.label for curve in plot.curves))
    for curve in plot.curves:
        style = "--" if curve.is_predicted else "o-" if plot.x_doubles else "-"
        label = f"{curve.label}, predicted" if curve.is_predicted else curve.label
        axes.plot(curve.x, curve.y, style, color=f"C{labels.index(curve.label)}", label=label)
    if plot.x_doubles:
        axes.set_xscale("log", base=2)
        axes.set_xticks(plot.curves[0].x, list(map(str, plot.curves[0].x)))
    axes.set(title=plot.title, xlabel=plot.x_label, ylabel=plot.y_label)
    axes.set_ylim(0, 1.08 * max(max(curve.y) for curve in plot.curves) or 1)
    axes.grid(alpha=0.3)
    if any(labels):
        axes.legend(fontsize="small")


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.{0 if value >= 1000 else 1 if value >= 100 else 2}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
