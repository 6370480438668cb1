"""Joins the markup, style, scripts and data into one file that asks the network for nothing."""

import base64
import hashlib
import re
from importlib import resources
from typing import Any

from harness.config.errors import InputError
from harness.results import fast_json

# They share one scope, and each may use at load time only those before it.
SCRIPTS = (
    "dom", "format", "numbers", "data", "route", "place", "prices", "price_dialog", "commands", "charts", "panels",
    "bars", "facets", "choice", "form", "budget", "tables", "differences", "training_findings", "training_charts",
    "training", "limits", "bounds", "inference_findings", "inference_charts", "inference", "runs", "run_charts",
    "run_profile", "run", "help", "main",
)  # fmt: skip


def render_page(document: dict[str, Any]) -> str:
    ours = '(() => {\n"use strict";\n' + "\n".join(_source(f"{name}.js") for name in SCRIPTS) + "})();\n"
    library = re.sub(r"<(?=/script|!--)", r"\\x3C", _plotly(), flags=re.IGNORECASE)
    hashes = " ".join(f"'sha256-{_digest(script)}'" for script in (library, ours))
    parts = {
        # plotly styles its elements inline, and makes a PNG through a blob.
        "policy": f"default-src 'none'; script-src {hashes}; style-src 'unsafe-inline'; img-src data: blob:; "
        "base-uri 'none'; form-action 'none'",
        "style": _source("style.css"),
        "methods": _source("methods.html"),
        "data": fast_json.dumps(document).replace("<", "\\u003c"),
        "library": library,
        "script": ours,
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], _source("index.html"))


def _source(name: str) -> str:
    return (resources.files("harness.explorer") / "web" / name).read_text(encoding="utf-8")


def _plotly() -> str:
    try:
        return (resources.files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    except (ModuleNotFoundError, FileNotFoundError):
        raise InputError("the dashboard draws with plotly, which is not installed. Run `pip install plotly`.") from None


def _digest(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
