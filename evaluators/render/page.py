"""Reports as HTML: a self-contained page, and a fragment for notebooks."""

import base64
import io
from collections.abc import Callable
from functools import cache
from typing import Any

import jinja2

from evaluators.render import text, wording
from evaluators.results.findings import Findings

_WORST = 5


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("evaluators.render")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )


def _context(report: Findings) -> dict[str, Any]:
    return {"report": report, "say": wording, "text": text, "rows": text.rows(report)}


def fragment(report: Findings) -> str:
    return _templates().get_template("notebook.html").render(_context(report))


def render(report: Findings) -> str:
    from evaluators.render import plots

    sample = report.sample
    worst = [
        (
            index,
            *wording.interval(*(a[index] for a in (sample.totals, sample.low, sample.high))),
            sample.lengths[index],
        )
        for index in wording.worst(sample, _WORST)
    ]
    figures = {
        "The share of episodes that exceed each cost": _image(plots.distribution, report),
        "CVaR against level": _image(plots.cvar_by_level, report),
    }
    page = _templates().get_template("page.html")
    return page.render(_context(report), worst=worst, figures=figures)


def _image(draw: Callable[[Any, Findings], None], report: Findings) -> str:
    from matplotlib.figure import Figure

    figure, buffer = Figure(figsize=(4.9, 3.5), layout="constrained"), io.BytesIO()
    draw(figure.subplots(), report)
    figure.savefig(buffer, format="png", dpi=170, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()
