"""Photograph the first page of a default fit's report, on the demo's loans. It needs Chromium."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import evenscore

columns = {"label": "default", "positive": 1, "group": "sex", "reference": "male"}
fitted = evenscore.fit(evenscore.lending(30_000), favorable="low", approval_rate=0.7, **columns)

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 960, "height": 800}, device_scale_factor=1.5)
    page.set_content(fitted.report.to_html())
    page.add_style_tag(content="body { max-width: none; padding: 0 } header { padding: 2rem 2.5rem }")
    page.locator("header").screenshot(path=Path(__file__).with_name("report.png"))
