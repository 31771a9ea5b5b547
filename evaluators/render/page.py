"""Results laid out as HTML: self-contained pages, and fragments for notebooks."""

import base64
import io
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING

import jinja2

from evaluators.render import answers, wording
from evaluators.render import report as report_content
from evaluators.render.content import Content
from evaluators.results.findings import Findings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DOTS_PER_INCH = 170


def render(report: Findings) -> str:
    """A report's page."""
    from evaluators.render import plots  # matplotlib is slow to load

    images = {}
    for signal in plots.drawable(report):
        what = answers.noun(signal)
        panels = {
            f"The distribution of the {what}": plots.distribution,
            f"The worst episodes' mean {what}": plots.cvar_by_level,
        }
        for description, panel in panels.items():
            images[description] = _png(partial(plots.alone, panel=panel, signal=signal))
    return _template("report.html").render(
        content=report_content.content(report),
        images=images,
        is_off_policy=report.sample.course is not None,
        worst=report_content.worst_episodes(report),
        methods=report_content.methods(report),
        hashes=_hashes([report]),
        versions=report.versions,
    )


def fragment(report: Findings) -> str:
    """A report, for a notebook."""
    return fragment_of(report_content.content(report))


def fragment_of(content: Content) -> str:
    return _template("notebook.html").render(content=content)


def of_grid(content: Content, draw: Callable[["Figure"], None], reports: list[Findings]) -> str:
    """The page of a comparison or a sweep, whose cells have these ``reports``."""
    return _template("grid.html").render(
        content=content, image=_png(draw), hashes=_hashes(reports), versions=reports[0].versions
    )


def _hashes(reports: Iterable[Findings]) -> dict[str, str]:
    """The SHA-256 of each policy's, normaliser's or log's file, by its path."""
    hashes = {}
    for report in reports:
        for part in ("policy", "file"):
            facts = report.run.get(part, {})
            for file in (facts, facts.get("normalizer")):
                if isinstance(file, Mapping) and "sha256" in file:
                    hashes[file["path"]] = file["sha256"]
    return hashes


def _png(draw: Callable[["Figure"], None]) -> str:
    """What ``draw`` puts on a new figure, as a PNG image in base 64."""
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    draw(figure)
    buffer = io.BytesIO()
    # With no version in it, equal results give equal pages.
    figure.savefig(buffer, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()


def _template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evaluators.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.globals["split_at_options"] = wording.OPTION.split
    return environment
