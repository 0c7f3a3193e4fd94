"""MkDocs hooks. With them, one relative link works both in the repository and on the site.

The README becomes the home page, and the changelog a page. Any other file outside docs/ that a
page links to gets a page that shows it.
"""

import posixpath
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#]+")


class HideUnknownKeywords(griffe.Extension):
    """Keeps `**unknown` out of the reference: methods take it only to raise a helpful error."""

    def on_function_instance(self, *, func, **_):
        if "unknown" in func.parameters:
            del func.parameters["unknown"]


def linked_path(page_uri, link):
    """The path from the project's root of what a page links to."""
    folder = "" if page_uri in ROOT_PAGES.values() else posixpath.dirname(f"docs/{page_uri}")
    return posixpath.normpath(posixpath.join(folder, link))


def site_uri(path):
    if path.startswith("docs/") and not path.endswith(".py"):
        return path.removeprefix("docs/")
    # Web servers often hide folders such as .github.
    return ROOT_PAGES.get(path, f"files/{path.lstrip('.')}.md")


def on_files(files, config):
    for path, uri in ROOT_PAGES.items():
        files.append(File.generated(config, uri, content=(ROOT / path).read_text("utf-8")))
    for page in files.documentation_pages():
        for link in LINK.findall(page.content_string):
            path = linked_path(page.src_uri, link)
            source, uri = ROOT / path, site_uri(path)
            # A link to a missing file gets no page, so that MkDocs reports it.
            if uri.startswith("files/") and uri not in files.src_uris and source.is_file():
                text = (
                    f"---\nsearch:\n  exclude: true\n---\n# {path}\n\n"
                    f"````{source.suffix[1:]}\n{source.read_text('utf-8')}````\n"
                )
                hidden = InclusionLevel.NOT_IN_NAV
                files.append(File.generated(config, uri, content=text, inclusion=hidden))


def on_page_markdown(markdown, page, **_):
    uri = page.file.src_uri
    if uri.startswith("files/"):
        return markdown
    folder = posixpath.dirname(uri) or "."
    return LINK.sub(lambda m: posixpath.relpath(site_uri(linked_path(uri, m[0])), folder), markdown)
