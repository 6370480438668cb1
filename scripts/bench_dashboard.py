"""Times `harness dashboard` on a store of made-up runs, and then its filters in Chromium. Exits 1 on a missed target.

python scripts/bench_dashboard.py [--runs 5000]
"""

import argparse
import importlib
import json
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
made_up, chromium = (importlib.import_module(f"tests.support.{name}") for name in ("made_up_runs", "browser"))

BUILD_TARGET_S, FILTER_TARGET_MS, CHANGES = 10, 200, 12
FILTERS = {"training": ("gpus", "precision", "by"), "inference": ("precision", "load", "by"), "runs": ("workload",)}
# A filter has answered once its text, tables and first chart are painted. Other charts follow, one a task.
_CHANGE = """async ([id, turn]) => {
  const control = document.getElementById(id);
  const options = [...control.options].filter((option) => !option.disabled && option.value !== control.value);
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  if (control.disabled || !options.length) return null;
  await painted();
  const start = performance.now();
  control.value = options[turn % options.length].value;
  control.dispatchEvent(new Event("change"));
  document.getElementById("view-result")?.click();
  await painted();
  const answered = performance.now() - start;
  while (document.querySelector("main[aria-busy=true]")) await painted();
  return [answered, performance.now() - start];
}"""


def made_up_results(count: int) -> list[Any]:
    pick, results = random.Random(0), []
    for number in range(count):
        job = {
            "model": pick.choice(["llama31_8b", "llama31_70b", "qwen3_8b", "qwen3_30b_a3b"]),
            "hardware": pick.choice(["h100", "h200", "b200", "gb300"]),
            "precision": pick.choice(["bf16", "fp8cs", "fp8mx", "nvfp4"]),
            "label": f"night {number // 50}",
        }
        if number % 4:
            job |= {"torch": f"2.{pick.randrange(9, 15)}.0"}
            results.append(made_up.trained(number, pick.uniform(5e3, 2e4), gpus=8 << pick.randrange(6), **job))
        else:
            load = 1 << pick.randrange(8)
            latencies = [(pick.uniform(40, 20 * load + 40), pick.uniform(5, 15)) for _ in range(max(3 * load, 8))]
            results.append(made_up.served_requests(number, load, latencies, **job))
    return results


def time_build(store: Path, page: Path) -> dict[str, float]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "harness", "dashboard", "--store", str(store), "--out", str(page)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    wall_s, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return {"build_s": wall_s, "build_cpu_s": usage.ru_utime + usage.ru_stime, "page_mb": page.stat().st_size / 1e6}


def time_filters(page: Path, browser_path: str) -> dict[str, float]:
    figures = {}
    with sync_playwright() as playwright:
        tab = chromium.launch(playwright, browser_path).new_page(viewport={"width": 1360, "height": 900})
        start = time.perf_counter()
        tab.goto(page.as_uri())
        tab.wait_for_selector(chromium.DRAWN)
        figures["open_s"] = time.perf_counter() - start
        for view, controls in FILTERS.items():
            tab.click(f"nav a[href='#{view}']")
            tab.wait_for_selector(chromium.DRAWN)
            turns = (tab.evaluate(_CHANGE, [controls[turn % len(controls)], turn]) for turn in range(CHANGES))
            answered, finished = zip(*filter(None, turns), strict=True)
            figures[f"{view}_answer_median_ms"] = median(answered)
            figures[f"{view}_answer_worst_ms"] = max(answered)
            figures[f"{view}_all_charts_median_ms"] = median(finished)
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000)
    runs = parser.parse_args().runs
    if not (browser_path := shutil.which("chromium")):
        parser.error("chromium is not on PATH")
    with tempfile.TemporaryDirectory() as folder:
        store, page = Path(folder) / "store", Path(folder) / "page.html"
        made_up.write_store(store, made_up_results(runs))
        figures = time_build(store, page) | time_filters(page, browser_path)
    missed = [name for name, value in figures.items() if "answer_median" in name and value > FILTER_TARGET_MS]
    missed += ["build_cpu_s"] * (figures["build_cpu_s"] > BUILD_TARGET_S)
    print(json.dumps({name: round(value, 1) for name, value in figures.items()} | {"missed": missed}, indent=2))
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
