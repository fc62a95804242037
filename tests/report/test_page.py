"""The HTML report, in a real browser."""

import random
import string

import pytest
from playwright.sync_api import expect

from tests.support.public import gsm8k


@pytest.fixture
def report(project, browser):
    """Opens the latest run's report. Any request, dialog or error on the page fails the test."""
    noticed = []

    def opened(**options):
        assert project.cli("report").code == 0
        address = (project.path / "report.html").as_uri()
        page = browser.new_page(**options)
        page.on("request", lambda request: request.url == address or noticed.append(request.url))
        page.on("console", lambda message: message.type == "error" and noticed.append(message.text))
        page.on("pageerror", noticed.append)
        page.on("dialog", lambda dialog: (noticed.append(dialog.message), dialog.dismiss()))
        page.goto(address)
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert noticed == []


def test_gpt_against_claude_on_gsm8k(project, shared, report):
    project.run(**gsm8k(shared, gpt="gpt", claude="october"))
    page = report(viewport={"width": 390, "height": 800})
    expect(page.locator("#leaderboard table")).to_contain_text("96.2%")
    expect(page.locator("#leaderboard .chart .main-svg").first).to_be_visible()
    expect(page.locator("#count")).to_have_text("1,319 rows")
    page.select_option("#filter", "differs")
    expect(page.locator("#count")).to_have_text("32 rows")
    expect(page.locator(".row").first.locator(".badge")).to_have_count(2)
    expect(page.locator("mark").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_outputs_and_names_are_text(project, report):
    script = "</script><script>alert(1)</script><!--<img src=x onerror=alert(2)>"
    name = '<a href="x">t</a>'
    project.rows([script, "b"], a=[script, "<b>c</b>"])
    project.run(targets=[{"id": name, "output_file": "a.jsonl"}])
    page = report()
    expect(page.locator(".output p").first).to_have_text(script)
    expect(page.locator("#leaderboard .chart").first).to_contain_text(name)
    expect(page.locator("main img, main script, .chart a, .output p b")).to_have_count(0)


def test_a_regression_by_keyboard_in_the_dark(project, report):
    keys = {"regression": {"metrics": ["exact_match"]}}
    project.rows(["x"] * 30, a=["x"] * 29 + ["wrong"])
    assert project.run("--tag", "baseline", **keys).code == 0
    project.rows(["x"] * 30, a=["needle"] * 12 + [None] + ["x"] * 16 + ["wrong"])
    assert project.run(**keys).code == 1
    page = report(color_scheme="dark")
    expect(page.locator("h1")).to_contain_text("Failed", ignore_case=True)
    expect(page.locator("#trends .chart").first).to_contain_text("baseline")
    expect(page.locator("#errors")).to_contain_text("missing")

    background = "getComputedStyle(document.body).backgroundColor"
    dark = page.evaluate(background)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.evaluate(background) != dark

    page.focus("#search")
    page.keyboard.press("Tab")
    for count in ("14 rows", "13 rows", "1 row"):
        page.keyboard.press("ArrowDown")
        expect(page.locator("#count")).to_have_text(count)
    page.keyboard.press("Home")
    page.keyboard.press("Shift+Tab")
    page.keyboard.type("NEEDLE")
    expect(page.locator("#count")).to_have_text("12 rows")


def test_a_large_run_stays_small_and_says_what_it_holds(project, report):
    text = "".join(random.Random(0).choices(string.ascii_letters + '<"字 ', k=9000))
    project.rows(["x"] * 4000, a=[text[n:] for n in range(3999)] + [None])
    project.run()
    page = report()
    assert (project.path / "report.html").stat().st_size < 10_000_000
    expect(page.locator("#coverage")).to_contain_text("of the run's 4,000 rows")
    page.select_option("#filter", "errored")
    expect(page.locator(".row h3")).to_have_text("4000")
