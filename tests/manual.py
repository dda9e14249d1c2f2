"""The manual's pages, and what is in them."""

import re

from problems import ROOT

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks_of(page, language):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text("utf-8"), re.S | re.M)
    return [code for own, code in blocks if re.fullmatch(language, own)]


def links_of(page):
    return re.findall(r"\]\(([^)#:]+)[)#]", PAGES[page].read_text("utf-8"))
