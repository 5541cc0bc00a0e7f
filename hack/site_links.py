"""A MkDocs hook for links from docs/ to the rest of the repository.

Such a link is relative, so that it works on GitHub and in a checkout, but its target is not part of the site.
It is pointed at the repository if the site knows that address, and is otherwise shown as a plain path.
"""

import re
from typing import Any

_OUTSIDE = re.compile(r"\[([^\]]+)\]\(\.\./([^)#]+)(#[^)]*)?\)")


def on_page_markdown(markdown: str, *, config: Any, **_: Any) -> str:
    def rewrite(link: re.Match[str]) -> str:
        text, path, anchor = link.groups("")
        if config.repo_url:
            return f"[{text}]({config.repo_url}/blob/main/{path}{anchor})"
        return f"`{path}`" if path.endswith(text) else f"{text} (`{path}`)"

    return _OUTSIDE.sub(rewrite, markdown)
