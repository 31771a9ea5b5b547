"""Reports as HTML: a self-contained page, and a fragment for notebooks."""

import base64
import io
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from evaluators.render import answers, notes, off_policy, text, wording
from evaluators.results.findings import Findings, SignalFindings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WORST = 5


@cache
def templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("evaluators.render")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )


def _context(report: Findings) -> dict[str, Any]:
    header, rows = text.results(report)
    alert = off_policy.alert(report)
    modules = {"say": wording, "answers": answers, "notes": notes}
    return {"report": report, "header": header, "rows": rows, "alert": alert, **modules}


def fragment(report: Findings) -> str:
    return templates().get_template("notebook.html").render(_context(report))


def render(report: Findings) -> str:
    from evaluators.render import plots

    figures = {}
    for signal in plots.drawable(report):
        what = answers.noun(signal)
        figures[f"The distribution of the {what}"] = _image(plots.distribution, signal)
        figures[f"The worst episodes' mean {what}"] = _image(plots.cvar_by_level, signal)
    page = templates().get_template("page.html")
    return page.render(
        _context(report), worst=_worst(report), details=_details(report), figures=figures
    )


def _worst(report: Findings) -> list[list[str]]:
    """A header, and a row for each of the episodes that are worst in the first signal."""
    sample = report.sample
    if sample.weights is None:
        places = wording.worst(sample, _WORST).tolist()
    else:  # those that the target could have run
        order = np.lexsort((-sample.weights, -sample.totals))
        places = order[sample.weights[order] > 0][:_WORST].tolist()
    columns = [["episode", *map(str, places)]]
    for name, signal in report.signals.items():
        columns.append([name, *(outcome(signal, place) for place in places)])
    if sample.lengths.any():
        columns.append(["steps", *(f"{length:,}" for length in sample.lengths[places])])
    if sample.weights is not None:
        columns.append(["weight", *(wording.number(w, 2) for w in sample.weights[places])])
    return [list(row) for row in zip(*columns, strict=True)]


def outcome(signal: SignalFindings, place: int) -> str:
    """One episode's total, in words."""
    sample = signal.sample
    total, low, high = (column[place] for column in (sample.totals, sample.low, sample.high))
    if sample.is_event:
        return "not known" if low < high else "yes" if total else "no"
    if signal.is_return:
        total, low, high = -total, -high, -low
    shown, least, most = wording.interval(total, low, high)
    return f"{least} to {most} (unfinished)" if low < high and least != most else shown


def _details(report: Findings) -> list[list[str]]:
    """A header, and a row for each certificate with its method and the parts of its width."""
    table = [["signal", "measure", "method", "sampling", "truncation", "unseen"]]
    for signal in report.signals.values():
        for found in signal.certificates:
            parts = wording.parts(found, signal.widths[found.measure])
            table.append([signal.name, answers.label(signal, found), found.method, *parts])
    return table


def _image(draw: Callable[[Any, SignalFindings], None], signal: SignalFindings) -> str:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.9, 3.5), layout="constrained")
    draw(figure.subplots(), signal)
    return embedded(figure)


def embedded(figure: "Figure") -> str:
    """A figure as the text of a PNG image."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=170, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()
