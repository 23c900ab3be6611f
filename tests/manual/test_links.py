"""Links that the site's build does not see. It checks those between its own pages."""

import re
from pathlib import Path

import markdown
import yaml

ROOT = Path(__file__).parents[2]


def anchors(page):
    html = markdown.markdown(page.read_text("utf-8"), extensions=["toc", "fenced_code"])
    return re.findall(r'<h\d id="([^"]+)"', html)


def is_broken(link):
    path, _, anchor = link.partition("#")
    return not (ROOT / path).is_file() or (anchor and anchor not in anchors(ROOT / path))


def test_the_readme_the_changelog_and_messages_name_pages_that_exist():
    links = set(re.findall(r"\]\((?!https?:)([^)]+)\)", (ROOT / "README.md").read_text("utf-8")))
    folders = ("src", "deploy", "examples")
    files = [ROOT / "CHANGELOG.md", *(path for f in folders for path in (ROOT / f).rglob("*"))]
    for path in files:
        if path.is_file() and path.suffix != ".pyc":
            links |= set(re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text("utf-8")))

    assert "docs/policy.md" in links
    assert sorted(filter(is_broken, links)) == []


def test_pictures_exist_and_the_changelog_links_only_to_its_own_headings():
    """The site shows the changelog from another folder, where a path would lead nowhere."""
    changelog = ROOT / "CHANGELOG.md"
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", changelog.read_text("utf-8"))
    pictures = [
        page.parent / path
        for page in (ROOT / "docs").rglob("*.md")
        for path in re.findall(r"!\[[^]]*\]\(([^)]+)\)", page.read_text("utf-8"))
    ]

    assert set(links) <= {f"#{anchor}" for anchor in anchors(changelog)}
    assert pictures
    assert [path for path in pictures if not path.is_file()] == []


def test_every_page_is_in_the_sites_menu_once():
    menu = yaml.safe_load((ROOT / "mkdocs.yml").read_text("utf-8"))["nav"]
    pages = [path.relative_to(ROOT / "docs").as_posix() for path in (ROOT / "docs").rglob("*.md")]

    assert sorted(re.findall(r"[\w/-]+\.md", str(menu))) == sorted(pages)


def test_no_table_has_a_pipe_in_code():
    """GitHub needs a backslash before it, which the site would show, and a reader would copy."""
    for page in (ROOT / "docs").rglob("*.md"):
        assert not re.findall(r"(?m)^\|.*\\\|.*", page.read_text("utf-8")), page
