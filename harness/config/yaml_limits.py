"""The limits of a user's YAML file."""

import yaml

from harness.config.errors import InputError

MAX_CHARACTERS, MAX_VALUES, MAX_DEPTH, MAX_INTERPOLATIONS = 100_000, 5_000, 16, 500


def check_size(text: str) -> None:
    """From the parser's events, so that an alias is counted at its full size before anything is built."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"it is longer than the limit of {MAX_CHARACTERS:,} characters.")
    if text.count("${") > MAX_INTERPOLATIONS:
        raise InputError(f"it has more than the limit of {MAX_INTERPOLATIONS} interpolations.")
    count, sizes, opened = 0, dict[str | None, int](), list[tuple[str | None, int]]()
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            inside_itself = any(anchor == event.anchor for anchor, _ in opened)
            count += MAX_VALUES if inside_itself else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 200 + 10 * event.value.count("${")
            count += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        if count > MAX_VALUES:
            raise InputError(f"with its aliases written out, it is past the limit of {MAX_VALUES:,} values.")
        if len(opened) > MAX_DEPTH:
            raise InputError(f"it is nested deeper than the limit of {MAX_DEPTH} levels.")
