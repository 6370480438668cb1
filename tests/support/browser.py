"""The Chromium on PATH, for playwright, and a user's moves on the dashboard."""

import csv
from pathlib import Path
from urllib.parse import urlencode

from harness.explorer.document import build_document
from harness.explorer.page import render_page
from harness.results.store import Store
from tests.support.made_up_runs import write_store

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
DRAWN = "main[aria-busy=false]"


def launch(playwright, path):
    return playwright.chromium.launch(executable_path=path, args=QUIET)


class Explorer:
    def __init__(self, browser, folder, results, budget):
        write_store(folder / "store", results)
        document = build_document(results, Store(folder / "store"), budget)
        (path := folder / "page.html").write_text(render_page(document), encoding="utf-8")
        self.page, self.problems = browser.new_context(viewport={"width": 1280, "height": 900}).new_page(), []
        self.page.set_default_timeout(90_000)
        self.page.on("console", lambda message: self.problems.append(message.text))
        self.page.on("pageerror", lambda error: self.problems.append(error.stack))
        local = (path.as_uri(), "blob:", "data:")
        self.page.on("request", lambda asked: asked.url.startswith(local) or self.problems.append(asked.url))
        self.page.goto(path.as_uri())

    def drawn(self):
        self.page.wait_for_selector(DRAWN, state="attached")
        assert self.page.evaluate("[...document.querySelectorAll('.plot')].every((plot) => plot.data.length)")
        assert not [word for word in ("NaN", "undefined", "Infinity", "[object") if word in self.text("main")]

    def open(self, view, **state):
        script = "(hash) => { history.pushState(null, '', hash); dispatchEvent(new Event('hashchange')); }"
        self.page.evaluate(script, f"#{view}?{urlencode(state)}")
        self.drawn()

    def click(self, selector):
        self.page.click(selector)
        self.drawn()

    def type(self, selector, text):
        """Key by key, over what is there."""
        self.page.focus(selector)
        self.page.keyboard.press("Control+A")
        self.page.keyboard.type(text)
        self.drawn()

    def choose(self, **controls):
        for control, value in controls.items():
            self.page.select_option(f"#{control}", str(value))
        self.page.evaluate("document.getElementById('view-result')?.click()")
        self.drawn()

    def close_prices(self, close=lambda page: page.keyboard.press("Enter")):
        close(self.page)
        self.page.wait_for_function("() => !document.querySelector('dialog').open && !history.state?.dialog")

    def png_text(self, chart):
        self.page.evaluate(
            "() => { const make = Plotly.toImage; Plotly.toImage = (...all) => make(window.saved = all[0], all[1]); }"
        )
        self.download(f"#png-{chart}")
        return self.page.evaluate("JSON.stringify(window.saved)").replace("<br>", " ")

    def focused(self):
        return self.page.evaluate("document.activeElement.id || document.activeElement.className")

    def text(self, selector):
        return self.page.text_content(selector)

    def download(self, selector):
        with self.page.expect_download() as started:
            self.page.click(selector)
        return Path(started.value.path())

    def rows(self, chart):
        with self.download(f"#csv-{chart}").open(encoding="utf-8-sig", newline="") as file:
            return {row["name"]: row for row in csv.DictReader(file)}

    def bars(self, chart):
        return self.page.evaluate(f"document.getElementById('chart-{chart}').data[0].x")

    def choices(self, control):
        return self.page.eval_on_selector_all(f"#{control} option:enabled", "(all) => all.map((one) => one.value)")
