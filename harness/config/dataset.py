"""Reads `infer.dataset`: one's own prompts or conversations."""

from pathlib import Path
from typing import Any, NamedTuple

from harness.config.errors import InputError
from harness.config.traffic_rows import Row, digest, read_rows, until_changed

Message = tuple[str, str]  # a role and its text
_TEXT_KEYS = ("prompt", "text", "text_input", "texts")
_LENGTH_KEYS = ("output_length", "output_len", "output_tokens", "max_tokens", "max_completion_tokens")
NOT_TEXT = ("image", "images", "audio", "audios", "video", "videos", "tools", "tool_calls")
_ROLES = {"system": "system", "developer": "developer", "user": "user", "human": "user"} | dict.fromkeys(
    ("assistant", "gpt", "chatgpt", "bing", "bard", "model"), "assistant"
)


class Turn(NamedTuple):
    messages: tuple[Message, ...]
    output_len: int | None


class Dataset(NamedTuple):
    conversations: list[list[Turn]]
    skipped: int  # transcripts in which no user speaks, of which ShareGPT has many
    sha256: str

    @property
    def requests(self) -> int:
        return sum(map(len, self.conversations))


@until_changed
def read_dataset(path: Path) -> Dataset:
    conversations: dict[object, list[Turn]] = {}
    skipped = 0
    for number, row in enumerate(read_rows("infer.dataset", path)):
        if not (turns := _turns(row)):
            skipped += 1
            continue
        # AIPerf joins the rows of one session. A row of messages already holds its own history.
        joins = isinstance(row.value, dict) and not {"messages", "conversations"} & row.value.keys()
        session = row.value.get("session_id") if joins else None
        conversations.setdefault(number if session is None else str(session), []).extend(turns)
    if not conversations:
        raise InputError(f"infer.dataset: {path} holds no prompt.")
    return Dataset(list(conversations.values()), skipped, digest(conversations.values()))


def _turns(row: Row) -> list[Turn]:
    if isinstance(row.value, str):
        return [Turn((("user", checked_text(row, row.value)),), None)]
    fields = _fields(row, row.value)
    output_len = row.length(fields, *_LENGTH_KEYS)
    if fields.get("messages") is not None:
        messages = read_messages(row, fields, "messages", "role", "content")
        if messages and messages[-1][0] == "user":  # a request, whose earlier answers are part of its prompt
            return [Turn(tuple(messages), output_len)]
        return _replayed(messages, output_len) or _no_prompt(row)
    if fields.get("conversations") is not None:
        return _replayed(read_messages(row, fields, "conversations", "from", "value"), output_len)
    if fields.get("turns") is not None:
        return [_turn(row, turn, output_len) for turn in _listed(row, fields, "turns")] or _no_prompt(row)
    return [_turn(row, fields, output_len)]


def _no_prompt(row: Row) -> list[Turn]:
    raise row.refused("no user speaks in this row")


def _turn(row: Row, turn: Any, output_len: int | None) -> Turn:
    fields = {"text": turn} if isinstance(turn, str) else _fields(row, turn)
    key = next((key for key in _TEXT_KEYS if fields.get(key) is not None), None)
    if key is None:
        if "input_length" in fields:
            raise row.refused("this row has lengths and no text. For a trace, set infer.trace")
        keys = ", ".join(map(ascii, list(fields)[:8]))[:200] or "none"
        raise row.refused(f"a row needs prompt, text, messages, turns or conversations. Its keys are {keys}")
    if fields.get("delay"):
        raise row.refused("delay is not replayed: a turn follows the last answer at once. Remove it")
    text = fields[key]
    if key == "texts":
        if not (isinstance(text, list) and len(text) == 1):
            raise row.refused("texts must list one text. Put each prompt in a row of its own")
        text = text[0]
    role = _role(row, fields.get("role") or "user")
    return Turn(((role, checked_text(row, text)),), row.length(fields, *_LENGTH_KEYS) or output_len)


def _replayed(messages: list[Message], output_len: int | None) -> list[Turn]:
    """A transcript's answers give way to the real ones, so each only marks the end of a turn."""
    turns: list[Turn] = []
    pending: list[Message] = []
    for role, text in (*messages, ("assistant", "")):
        if role != "assistant":
            pending += [(role, text)] if text.strip() else []
        elif any(speaker == "user" for speaker, _ in pending):
            turns.append(Turn(tuple(pending), output_len))
            pending = []
    return turns


def read_messages(row: Row, fields: dict[str, Any], key: str, role_key: str, text_key: str) -> list[Message]:
    messages = []
    for item in _listed(row, fields, key):
        message = _fields(row, item)
        role = _role(row, message.get(role_key, message.get("role")))
        content = message.get(text_key, message.get("content"))
        if isinstance(content, list):
            parts = [part.get("text") if isinstance(part, dict) else None for part in content]
            content = "".join(checked_text(row, part, may_be_empty=True) for part in parts)
        messages.append((role, checked_text(row, content, may_be_empty=role != "user" or key == "conversations")))
    return messages


def _fields(row: Row, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise row.refused('a JSON object was expected, such as {"prompt": "Hello"}')
    if value.get("extra"):
        raise row.refused("a row's own extra fields are not sent. Remove extra, and set infer.extra_body")
    if key := next((key for key in NOT_TEXT if value.get(key)), None):
        raise row.refused(f"only text is sent, and this row has {key}")
    return value


def _listed(row: Row, fields: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(items := fields[key], list):
        raise row.refused(f"{key} must be a list")
    return items


def _role(row: Row, name: Any) -> str:
    if not isinstance(name, str) or name.lower() not in _ROLES:
        raise row.refused(f"the role {ascii(name)[:40]} is not system, user or assistant")
    return _ROLES[name.lower()]


def checked_text(row: Row, text: Any, may_be_empty: bool = False) -> str:
    if not isinstance(text, str):
        raise row.refused("a prompt or message must be text")
    if not (may_be_empty or text.strip()):
        raise row.refused("a prompt is empty")
    return text.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair, which no tokenizer takes
