"""A program to stand under the name of vllm, sglang, trtllm-serve or llama-server. FAKE_MODE chooses a fault.

It notes its arguments and its children in FAKE_NOTES. Like a real server, it has workers outside its process group.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.support.openai_server import Server, answer

_WORKER = "trap '' TERM; setsid sleep 120 & echo $!; (setsid sleep 120 & echo $!); exec sleep 120"


def with_pages(server, pages):
    """`pages` gives each path's bytes, or a function that does."""

    class Handler(server.RequestHandlerClass):
        def do_GET(self):
            if self.path.endswith("/models"):
                return super().do_GET()
            body = page() if callable(page := pages.get(self.path)) else page
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body or b"")

    server.RequestHandlerClass = Handler
    return server


def main():
    mode, words = os.environ.get("FAKE_MODE", ""), sys.argv[1:]
    if mode == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    worker = subprocess.Popen(["sh", "-c", _WORKER], stdout=subprocess.PIPE, start_new_session=True)
    pids = [os.getpid(), worker.pid, int(worker.stdout.readline()), int(worker.stdout.readline())]
    files = {Path(word).name: Path(word).read_text() for word in words if word.endswith("options.yaml")}
    notes = Path(os.environ["FAKE_NOTES"])
    with notes.open("a") as file:
        variables = {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "FAKE_SETTING")}
        print(json.dumps({"words": words, "pids": pids, "env": variables, "files": files}), file=file)
    print("\x1b[32mloading\x1b[0m the model")
    if mode == "crash":
        print("ValueError: the worker's own cause", *(f"frame {n}" for n in range(20)), "engine failed", sep="\n")
        sys.exit(3)
    if mode == "never ready":
        time.sleep(120)

    def respond(request):
        if request["max_tokens"] > 2 and mode in ("die", "stubborn", "slow"):
            notes.with_suffix(".measuring").touch()
            if mode == "die":
                print("torch.OutOfMemoryError: CUDA out of memory")
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(120)
        os.write(1, b"a request for %d\n" % request["max_tokens"])
        return [float(os.environ.get("FAKE_WAIT_S", 0)) * (request["max_tokens"] > 2), *answer(request)]

    class OnPort(Server):
        def server_bind(self):
            self.server_address = ("127.0.0.1", int(words[words.index("--port") + 1]))
            super().server_bind()

    version = json.dumps({"version": "1.2.3", "build_info": "b1"}).encode()
    pages = dict.fromkeys(("/health", "/version", "/server_info", "/props"), version)
    with_pages(OnPort(respond), pages)
    time.sleep(120)


if __name__ == "__main__":
    main()
