"""A report and its pictures as one HTML page that loads nothing else."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

from opgraph.ir.text import printable

_STYLE = """
body { margin: 2rem; color: #1f2933; background: white; font-family: system-ui, sans-serif }
main { display: flex; flex-wrap: wrap; gap: 0 2rem }
section { max-width: 100% }
pre, .picture { overflow: auto; max-height: 90vh; border: 1px solid #d5dae1; border-radius: 4px }
pre { padding: 1rem; max-height: none }
svg { display: block }
g:has(> title):hover > rect { stroke: black; stroke-width: 2 }
"""


def html_page(title: str, report: str, pictures: Mapping[str, str]) -> str:
    """`pictures` maps captions to SVG. They go in as elements, which keeps their hover text."""
    title = escape(printable(title))
    sections = "\n".join(
        f'<section><h2>{escape(caption)}</h2><div class="picture">{picture}</div></section>'
        for caption, picture in pictures.items()
    )
    return f"""<!DOCTYPE html>
<html lang="en">
<head><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style></head>
<body>
<h1>{title}</h1>
<pre>{escape(report)}</pre>
<main>
{sections}
</main>
</body>
</html>
"""
