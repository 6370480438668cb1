"""A small OpenAI-compatible server on loopback, whose answers a test writes."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DONE = b"data: [DONE]\n\n"
HANG_UP = object()
PROBE_TOKENS = 2  # what the warm-up's short requests ask for


def event(**fields):
    return f"data: {json.dumps(fields, ensure_ascii=False)}\n\n".encode()


def text(piece, finish=None):
    return event(choices=[{"text": piece, "index": 0, "finish_reason": finish}])


def delta(finish=None, **fields):
    return event(choices=[{"delta": fields, "index": 0, "finish_reason": finish}])


def usage(prompt, completion, cached=0):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion}
    return event(choices=[], usage=counts | {"prompt_tokens_details": {"cached_tokens": cached}})


def prompt_of(request):
    return (
        " ".join(message["content"] for message in request["messages"]) if "messages" in request else request["prompt"]
    )


def answer(request, tokens=None, counted=None, cached=0):
    """A word is a token, and one more begins each prompt."""
    prompt, tokens = prompt_of(request), tokens or request["max_tokens"]
    counted = counted or 1 + len(prompt if isinstance(prompt, list) else prompt.split())
    chunk = delta(content=" a") if "messages" in request else text(" a")
    ending = [usage(counted, tokens, cached)] if "stream_options" in request else []
    return [*[0.001, chunk] * tokens, text("", "length") + b"".join(ending) + DONE]


class Server(ThreadingHTTPServer):
    """`respond(request)` gives HANG_UP, (status, body), or a stream's parts: bytes, seconds to wait, or HANG_UP."""

    request_queue_size = 256
    closes_unannounced = False

    def __init__(self, respond=answer, models=("served",)):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.models = respond, models
        self.requests, self.headers = [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        self._whole(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.headers.append(self.headers)
        reply = self.server.respond(request)
        if reply is HANG_UP:
            self.close_connection = True
            return
        if isinstance(reply, tuple):
            return self._whole(*reply)
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        with contextlib.suppress(OSError):
            for part in reply:
                if part is HANG_UP:
                    self.close_connection = True
                    return
                if isinstance(part, bytes):
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
                else:
                    time.sleep(part)
            self.wfile.write(b"0\r\n\r\n")
        if self.server.closes_unannounced:
            self.close_connection = True
            self.rfile.read(1)  # only when the next request is on its way

    def _whole(self, status, document):
        body = json.dumps(document).encode()
        self._begin(status, {"Content-Length": len(body), "Location": f"{self.server.url}/completions"})
        self.wfile.write(body)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
