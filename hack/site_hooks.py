"""MkDocs hooks that make pages which are written for GitHub read the same in the site."""

import re
from typing import Any

_OUTSIDE_DOCS = re.compile(r"\[([^\]]+)\]\(\.\./([^)#]+)(#[^)]*)?\)")
_TABLE_CELL = re.compile(r"<td>.*?</td>")


def on_page_markdown(markdown: str, *, config: Any, **_: Any) -> str:
    """Rewrites links to files outside docs/, which are not part of the site.

    Each points at the repository if the site knows that address, and otherwise becomes a plain path.
    """

    def rewrite(link: re.Match[str]) -> str:
        text, path, anchor = link.groups("")
        if config.repo_url:
            return f"[{text}]({config.repo_url}/blob/main/{path}{anchor})"
        return f"`{path}`" if path.endswith(text) else f"{text} (`{path}`)"

    return _OUTSIDE_DOCS.sub(rewrite, markdown)


def on_page_content(html: str, **_: Any) -> str:
    """Unescapes the pipes in a table's code spans. GitHub needs the backslash, and MkDocs would show it."""
    return _TABLE_CELL.sub(lambda cell: cell[0].replace("\\|", "|"), html)
