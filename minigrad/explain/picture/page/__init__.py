"""The HTML page: one offline file that steps through both passes, inspects any box, and answers "what if"."""

from .document import Page, page_of

__all__ = ["Page", "page_of"]
