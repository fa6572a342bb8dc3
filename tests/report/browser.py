"""Headless Chromium checks for network requests, script errors and layout defects."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

# Finds overlapping and clipped labels. The tolerances allow for a line box exceeding its glyphs.
LABEL_CHECK_SCRIPT = """() => [...document.querySelectorAll("figure svg")].flatMap((svg) => {
  const frame = svg.getBoundingClientRect(), name = svg.closest("figure").id, errors = [];
  const labels = [...svg.querySelectorAll("text")]
    .map((text) => ({ text: text.textContent, box: text.getBoundingClientRect() }))
    .filter(({ text, box }) => text.trim() && box.width);
  labels.forEach(({ text, box: a }, index) => {
    if (a.left < frame.left - 2 || a.right > frame.right + 2 || a.top < frame.top - 2
        || a.bottom > frame.bottom + 2) errors.push(`${name}: "${text}" is clipped`);
    for (const { text: other, box: b } of labels.slice(0, index)) {
      const overlapX = Math.min(a.right, b.right) - Math.max(a.left, b.left);
      const overlapY = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
      if (overlapX > 1 && overlapY > 2) errors.push(`${name}: "${text}" overlaps "${other}"`);
    }
  });
  return errors;
})"""


@dataclass
class BrowserSession:
    page: object
    requests: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def collect_errors(self):
        overflows = self.page.evaluate("document.documentElement.scrollWidth > innerWidth")
        layout_errors = (
            self.page.evaluate(LABEL_CHECK_SCRIPT) + ["the page overflows horizontally"] * overflows
        )
        return self.requests + self.errors + layout_errors


@contextmanager
def open_in_browser(path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGUMENTS)
        page = browser.new_page(viewport={"width": 1240, "height": 900}, offline=True)
        session, url = BrowserSession(page), path.resolve().as_uri()
        page.on("request", lambda r: r.url == url or session.requests.append(r.url))
        page.on("console", lambda message: session.errors.append(message.text))
        page.on("pageerror", lambda error: session.errors.append(str(error)))
        page.on("dialog", lambda dialog: (session.errors.append("dialog"), dialog.dismiss()))
        page.goto(url)
        yield session
        browser.close()
