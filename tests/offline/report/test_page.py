import json
import re

import numpy as np
import polars as pl
import pytest

from evenscore.core.errors import InputError
from evenscore.offline.api.audit import audit
from support import needs

MARKUP = '</td><script>document.title = "run"</script><img src=x onerror=alert(1)>{{ 7 * 7 }}'


@pytest.fixture(scope="module")
def browser():
    needs.module("playwright")
    from playwright.sync_api import sync_playwright

    program = needs.program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def open_page(browser, tmp_path):
    """Open a page with no network, and check that it asks for nothing and that every plot appears."""

    def opened(html):
        path = tmp_path / "report.html"
        path.write_bytes(html)
        page, complaints = context.new_page(), []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        page.goto(path.as_uri())
        assert complaints == []
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
        return page

    with browser.new_context(offline=True) as context:
        yield opened


def test_three_attributes_fit_a_phone_and_eight_sheets_with_every_group_on_the_first(
    open_page, loans, fit_loans
):
    random = np.random.default_rng(0)
    data = loans.with_columns(
        race=random.choice(list("abcde"), len(loans)), age=random.choice(["young", "old"], len(loans))
    )
    groups = {"group": ["sex", "race", "age"], "reference": ["male", "a", "young"]}
    page = open_page(fit_loans(data, **groups, approval_rate=0.7).bundle.evidence["report.html"])
    first = page.locator("header tbody th").all_inner_texts()
    assert (first[0], len(set(first))) == ("sex: female", 9)
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 1000})  # A4, less the margins.
    assert page.evaluate("document.documentElement.scrollWidth") == 680
    assert page.locator("header").bounding_box()["height"] < 930  # Letter, less the margins.
    for paper in "A4", "Letter":
        assert 4 <= len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) <= 8


def test_users_text_stays_text(open_page, loans, fit_loans):
    names = {"sex": f"sex{MARKUP}", "occupation": f"occupation{MARKUP}", "income": "_$income$"}
    data = loans.with_columns(pl.col("sex", "occupation") + MARKUP).rename(names)
    groups = {"group": names["sex"], "reference": f"male{MARKUP}"}
    fitted = fit_loans(data, **groups, bias_cut=0.3)
    probed = audit(data, bundle=fitted.bundle, **groups, probe=True, probe_budget=1000).report
    for html in fitted.bundle.evidence["report.html"], probed.to_html().encode():
        page = open_page(html)
        assert page.locator("script, [onerror]").count() == 0
        assert f"female{MARKUP}" in page.inner_text("#individual")
    assert f"occupation{MARKUP}" in page.inner_text("#drivers")
    assert "→" in page.inner_text("#individual table")


def test_the_json_holds_the_pages_facts(halved):
    facts = json.loads(halved.bundle.evidence["report.json"])
    assert (facts["format"], facts["kind"], facts["bundle_id"]) == (1, "fit", halved.bundle.manifest.id)
    assert facts["headline"] == halved.report.headline
    assert facts["after"]["comparisons"][0]["w1"] == halved.facts.after.worst.w1
    candidates = facts["search"]["candidates"]
    selected = candidates[facts["selection"]["index"]]
    assert (selected["bias"], selected["efficient"]) == (halved.facts.chosen.outcome.bias, True)
    efficient = sorted((each["bias"] for each in candidates if each["efficient"]), reverse=True)
    assert efficient == [each.outcome.bias for each in halved.facts.frontier.efficient()]


def test_a_regression_without_labels_or_threshold_has_a_report(loans, fit_loans):
    def limit(rows):
        return rows["income"] / 5 + 300 * rows["late_payments"]

    data = loans.select("income", "late_payments", "sex")
    html = fit_loans(
        data, model=limit, label=None, positive=None, favorable="high", bias_cut=0.3
    ).report.to_html()
    assert "Without yes-or-no outcomes" in html
    assert 'id="calibration"' not in html


def test_saving_writes_the_page_and_its_json_or_neither(loans, tmp_path):
    report = audit(loans, score="income", group="sex", reference="male", favorable="high").report
    with pytest.raises(InputError, match=r"ends in \.html"):
        report.save(tmp_path / "audit.json")
    (tmp_path / "taken.html").mkdir()
    with pytest.raises(InputError, match="is a folder"):
        report.save(tmp_path / "taken.html")
    report.save(tmp_path / "audit.html")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["audit.html", "audit.json", "taken.html"]
    assert json.loads((tmp_path / "audit.json").read_bytes())["comparisons"][0]["w1"] == report.bias.worst.w1
