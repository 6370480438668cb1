"""A real API server on loopback, with no controller or node, and the kubelet's part in starting a container."""

import contextlib
import http.server
import json
import os
import re
import secrets
import shutil
import socket
import ssl
import subprocess
import threading
import time
from pathlib import Path

from tests.support.programs import ROOT, require_program, run, unavailable

PATH = os.pathsep.join([str(ROOT / ".venv-kubernetes/bin"), os.environ["PATH"]])


def program(name):
    return shutil.which(name, path=PATH) or unavailable(f"{name} is not installed: .ci/run gets it from conda-forge")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


@contextlib.contextmanager
def api_server(folder):
    """Yields the variables with which kubectl reaches this server and no other."""
    etcd, server, kubectl = map(program, ("etcd", "kube-apiserver", "kubectl"))
    (client, peer, port), token, key = free_ports(3), secrets.token_hex(), folder / "key.pem"
    client, peer = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    run([require_program("openssl"), "genrsa", "-out", key, "2048"])
    (folder / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    where = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "apiserver.crt")}
    config = {
        "clusters": [{"name": "test", "cluster": where}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    env = {"KUBECONFIG": str(folder / "kubeconfig"), "KUBECACHEDIR": str(folder / "cache"), "PATH": PATH}
    commands = [
        [
            etcd, f"--data-dir={folder / 'etcd'}", "--unsafe-no-fsync", f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}", f"--listen-peer-urls={peer}",
        ],
        [
            server, f"--etcd-servers={client}", f"--cert-dir={folder}", f"--secure-port={port}",
            "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
            f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://127.0.0.1", f"--token-auth-file={folder / 'tokens.csv'}",
            "--service-cluster-ip-range=10.0.0.0/24", "--allow-privileged",
        ],
    ]  # fmt: skip
    with contextlib.ExitStack() as stack, (folder / "log").open("w") as log:
        started = []
        for command in commands:
            started.append(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)))
            stack.callback(started[-1].kill)
        deadline, ready = time.monotonic() + 180, [kubectl, "get", "--raw=/api/v1/namespaces/default"]
        while subprocess.run(ready, env=env, capture_output=True).returncode:
            alive = all(process.poll() is None for process in started)
            assert alive and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(1)
        yield env


@contextlib.contextmanager
def node_with_logs(name, text, env):
    """A node whose kubelet, on loopback, gives `text` as the output of any container."""

    class Kubelet(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

    folder, tls = Path(env["KUBECONFIG"]).parent, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "apiserver.crt", folder / "apiserver.key")
    with http.server.HTTPServer(("127.0.0.1", 0), Kubelet) as kubelet:
        kubelet.socket = tls.wrap_socket(kubelet.socket, server_side=True)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.server_port}},
        }
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}
        run(["kubectl", "create", "--filename=-"], input=json.dumps(node), env=env)
        threading.Thread(target=kubelet.serve_forever).start()
        try:
            yield
        finally:
            kubelet.shutdown()


def job_spec(manifest):
    return (
        manifest["spec"]["replicatedJobs"][0]["template"]["spec"] if manifest["kind"] == "JobSet" else manifest["spec"]
    )


def pod_spec(manifest):
    return job_spec(manifest)["template"]["spec"]


def as_started(manifest, index=0):
    """The command and the variables of one pod's container, after Kubernetes' expansion of `$(NAME)` and `$$`."""
    (container,), env = pod_spec(manifest)["containers"], {}

    def expanded(text):
        return re.sub(
            r"\$\$|\$\(([^)]*)\)", lambda found: "$" if found[0] == "$$" else env.get(found[1], found[0]), text
        )

    for variable in container["env"]:
        env[variable["name"]] = expanded(variable["value"]) if "value" in variable else str(index)
    return [expanded(word) for word in container["command"]], env
