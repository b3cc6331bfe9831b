"""The frame of a self-contained HTML page."""

import html
from collections.abc import Sequence

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 62rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem; margin-bottom: 0 } h2 { font-size: 1.1rem; margin-bottom: 0 }
p { color: #4a5565; margin: .3rem 0 } footer { margin-top: 2rem }
.warning { color: #7a2e00; background: #fff1e5; border-left: 4px solid #d1600f; padding: .6rem 1rem }
"""


def page(title: str, introduction: str, cautions: Sequence[str], body: str, style: str) -> str:
    """The title and the cautions are text, and the rest is HTML."""
    warnings = "".join(f'<p class="warning">Warning: {html.escape(text)}.</p>' for text in cautions)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{html.escape(title)}</title><style>{_STYLE}{style}</style><h1>{html.escape(title)}</h1>"
        f"{introduction}{warnings}<main>{body}</main><footer><p>These are predictions, not certified "
        "removals. This page shows training data, and is as sensitive as that data.</p></footer></html>\n"
    )
