"""`harness recipes`."""

import argparse

from harness.api.recipes import recipe_documents
from harness.cli.output import note, print_json, print_table
from harness.config.suite import START_MIN
from harness.results.table import number, text

_NAMES = ("recipe", "model", "hardware", "gpus", "precision")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    words = "parts of a name, or filters: qwen3 hardware=gb300 'gpus<=64' 'reference>0' 'expected_minutes<20'"
    parser.add_argument("words", nargs="*", default=[], metavar="FILTER", help=words)
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="a folder with recipes of your own")


def execute(arguments: argparse.Namespace) -> int:
    recipes = recipe_documents(arguments.words, arguments.config_dir, note)
    if arguments.json:
        print_json(recipes)
    elif recipes:
        whole = number("{:,.0f}")
        rows = [
            [
                *(text(recipe[name]) for name in _NAMES),
                *(whole(recipe[name]) for name in ("expected_minutes", "reference")),
                text(recipe["reference_name"]) + ", another layout" * bool(recipe["reference_layout"]),
            ]
            for recipe in recipes
        ]
        print_table([[*_NAMES, "minutes", "published tokens/s/GPU", "by"], *rows])
        for recipe in recipes:
            if recipe["unlike_reference"]:
                note(f"{text(recipe['recipe'])} has no reference: {recipe['unlike_reference']}")
        note(f"minutes are projected, with {START_MIN:g} assumed for the start")
    return 0
