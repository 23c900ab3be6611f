"""Remakes docs/images/dashboard.png from what `gpuledger demo --dashboard` serves.

uv run python scripts/dashboard_picture.py
"""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "images" / "dashboard.png"


def photograph(url: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 1366})
        page.set_default_timeout(120_000)
        page.goto(url)
        page.wait_for_selector(".findings .fix")
        page.screenshot(path=PICTURE)


def main() -> None:
    command = ["gpuledger", "demo", "--dashboard", "--port", "0"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server,
    ):
        try:
            photograph(next(url for line in server.stderr for url in re.findall(r"http\S+", line)))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
