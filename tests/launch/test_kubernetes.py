import json
import os
import subprocess
import sys
from pathlib import Path, PurePosixPath

import pytest
import yaml

from harness.cli.main import main
from harness.config.cluster import Cluster, check_scheduler
from harness.config.errors import InputError
from harness.launch.kubernetes.jobs import state_of
from harness.launch.kubernetes.manifests import manifests, object_name
from harness.launch.kubernetes.text import to_yaml
from harness.launch.kubernetes.volumes import store_in_pod
from harness.results.store import Store
from harness.session.submission import job_document
from tests.support.kubernetes import api_server, as_started, free_ports, job_spec, node_with_logs, pod_spec
from tests.support.programs import HARNESS, _private_network, harness_json, run, unavailable
from tests.support.specs import spec

GOOGLE = "recipe=llama31_70b_goodput_128gpu_a3mega_bf16"
RACKS = "recipe=qwen3_235b_a22b_pretrain_256gpu_gb300_bf16"
H100 = "hardware=h100 model=tiny gpus=16"
GOODPUT = f"{H100} workload=goodput checkpoint.local_dir=/fast recovery.max_restarts=3 recovery.grace_s=90"
TEXTS = ["y", "N", "on", "1e3", "0o7", "1:30", "~", "", "$(MASTER_PORT) $$ $$(x) $", "é 'a' \"b\"\n---\n c: `d` "]
AWKWARD = {f"V{index}": text for index, text in enumerate(TEXTS)}


@pytest.fixture
def submit(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))

    def call(*words, status=0, scheduler="k8s"):
        assert main(["submit", scheduler, "--json", *words]) == status, capsys.readouterr().err
        out, err = capsys.readouterr()
        return json.loads(out) if out else err

    return call


def built(overrides=H100, **settings):
    job, cluster = spec(overrides), Cluster(**settings)
    return manifests(job, cluster, job_document(job), store_in_pod(cluster, None) / "run-0123abcd")


def test_googles_run(submit, store):
    job = submit("--dry-run", GOOGLE, "cluster.queue=a3", "label=a, $(b)")
    (jobset,) = job["manifests"]
    pod, (command, env) = pod_spec(jobset), as_started(jobset, index=5)
    name, resources = jobset["metadata"]["name"], pod["containers"][0]["resources"]
    assert (job_spec(jobset)["completions"], jobset["spec"]["failurePolicy"]["maxRestarts"]) == (16, 20)
    assert jobset["spec"]["suspend"] and jobset["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "a3"
    assert resources["requests"] == resources["limits"] == {"nvidia.com/gpu": 8}
    assert pod["hostNetwork"] and [c["name"] for c in pod["initContainers"]] == ["tcpxo-plugin", "tcpxo-daemon"]
    assert (env["HARNESS_NODES"], env["HARNESS_NODE_RANK"]) == ("16", "5")
    assert env["MASTER_ADDR"] == f"{name}-node-0-0.{name}"
    assert json.loads(env["HARNESS_JOB"])["config"] == job["config"] and job["config"]["label"] == "a, $(b)"
    assert "torch.distributed.run" not in command[2] and not store.exists()
    run(["bash", "-n", "-c", command[2]])


def test_a_recipes_preset_is_for_kubernetes_alone(submit):
    assert "--nodes=16" in submit("--dry-run", GOOGLE, scheduler="slurm")["script"]
    assert "is for `harness submit k8s`" in submit("--dry-run", GOOGLE, "cluster=a3mega", scheduler="slurm", status=2)


def test_each_point_and_repeat_is_a_job_that_never_restarts(submit):
    jobs = submit("--dry-run", "--bench", "-m", "hardware=h100", "gpus=8,12", "repeats=2", status=2)
    assert len({job["manifests"][0]["metadata"]["name"] for job in jobs}) == 2
    (jobset,) = jobs[0]["manifests"]
    assert jobset["spec"]["failurePolicy"] == {"maxRestarts": 0} and job_spec(jobset)["backoffLimit"] == 0
    assert json.loads(as_started(jobset)[1]["HARNESS_JOB"])["bench"]


def test_an_indexed_job_has_a_service_that_names_its_pods():
    job, service = built(GOODPUT, kind="job", local_volume="/ssd")
    name, pod = service["metadata"]["name"], pod_spec(job)
    assert as_started(job)[1]["MASTER_ADDR"] == f"{job['metadata']['name']}-0.{name}" and pod["subdomain"] == name
    assert service["spec"]["selector"].items() <= job["spec"]["template"]["metadata"]["labels"].items()
    assert job["spec"]["backoffLimit"] == 6 and pod["terminationGracePeriodSeconds"] > 90
    assert pod["volumes"][-1]["hostPath"]["path"] == "/ssd/run-0123abcd"


def test_pods_on_racks_claim_nvlink_and_rdma(submit):
    jobset, domain, rdma = submit("--dry-run", RACKS, "cluster=a4xmax")["manifests"]
    pod, channel = pod_spec(jobset), domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
    claims = {claim["resourceClaimTemplateName"]: {"name": claim["name"]} for claim in pod["resourceClaims"]}
    assert (domain["kind"], domain["spec"]["numNodes"]) == ("ComputeDomain", 64)
    assert list(claims) == [channel, rdma["metadata"]["name"]]
    assert pod["containers"][0]["resources"]["claims"] == list(claims.values())
    (request,) = rdma["spec"]["spec"]["devices"]["requests"]
    assert request["exactly"] == {"deviceClassName": "mrdma.google.com", "allocationMode": "ExactCount", "count": 8}


@pytest.mark.parametrize(
    ("overrides", "settings", "kinds"),
    [
        (RACKS, {}, ["JobSet", "ComputeDomain"]),
        (RACKS, {"kind": "job"}, ["Job", "Service", "ComputeDomain"]),
        (RACKS, {"compute_domain": False}, ["JobSet"]),
        ("hardware=gb300 model=tiny gpus=4", {"rdma_device_class": "ib"}, ["JobSet"]),
        (H100, {"rdma_device_class": "ib"}, ["JobSet", "ResourceClaimTemplate"]),
    ],
)
def test_a_job_claims_only_what_joins_its_nodes(overrides, settings, kinds):
    assert [manifest["kind"] for manifest in built(overrides, **settings)] == kinds


def test_the_deadline_is_the_time_limit_that_slurm_would_get(submit):
    slowest = "recipe=qwen3_235b_a22b_pretrain_256gpu_h100_bf16"
    minutes = job_spec(built(slowest)[0])["activeDeadlineSeconds"] // 60
    assert minutes > 90 and f"--time={minutes}\n" in submit("--dry-run", slowest, scheduler="slurm")["script"]


def test_names_leave_room_for_a_pods_suffix():
    name = object_name("harness-" + "Big_Model." * 20, "20260101-000000-big-bf16-0123abcd")
    assert len(f"{name}-node-0-99999-abcde") <= 63 and name.startswith("harness-big-model-")


def test_text_stays_text():
    text = to_yaml(built(env=AWKWARD))
    assert AWKWARD.items() <= as_started(yaml.safe_load(text))[1].items() and "value: 'y'" in text


@pytest.mark.parametrize(
    ("overrides", "settings", "said"),
    [
        (H100, {"env": {"HF_TOKEN": "x"}}, "cluster.secrets"),
        (H100, {"env": {"HARNESS_NODES": 3}}, "sets that variable"),
        (H100, {"env": {"A": "\udcff"}}, "UTF-8"),
        (H100, {"node_selector": ("pool",)}, "KEY=VALUE"),
        (H100, {"tolerations": ("a:Never",)}, "NoSchedule"),
        (H100, {"claims": ("data",)}, "CLAIM:/PATH"),
        (H100, {"local_volume": "/ssd"}, "would do nothing"),
        (H100, {"rdma_devices": 8}, "needs cluster.rdma_device_class"),
        ("device=cpu", {"compute_domain": True}, "has none"),
        (H100, {"cpu_bind": "cores"}, "for srun"),
        (H100, {"tcpxo_plugin": "a", "tcpxo_daemon": "b"}, "host_network"),
        (GOODPUT, {"volume_path": "/fast/results"}, "overlaps"),
        (f"{GOODPUT} checkpoint.dir=/mnt/harness/../tmp", {}, "on no volume"),
    ],
)
def test_refusals(overrides, settings, said):
    with pytest.raises(InputError, match=said):
        to_yaml(built(overrides, **settings))


def test_a_store_off_the_volume_and_slurms_settings_are_refused():
    assert store_in_pod(Cluster(claims=("fast:/data",)), "/data/runs") == PurePosixPath("/data/runs")
    with pytest.raises(InputError, match="on no volume"):
        store_in_pod(Cluster(), "results")
    for cluster, typed in ((Cluster(segment=16), ()), (Cluster(), {"cluster.launcher"})):
        with pytest.raises(InputError, match="is for `harness submit slurm`"):
            check_scheduler(cluster, "k8s", typed)


def test_a_goodput_pod_passes_on_sigterm_and_the_exit_status(tmp_path):
    python = tmp_path / "my python"
    python.write_text(
        "#!/bin/bash\ntrap 'sleep 0.1; exit 75' TERM\necho \"$@\"\nfor _ in {1..200}; do sleep 0.05; done"
    )
    python.chmod(0o755)
    command, env = as_started(built(GOODPUT, volume_path=str(tmp_path), python=str(python))[0])
    with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, text=True) as pod:
        assert pod.stdout.readline() == "-m harness submitted\n"
        pod.terminate()
    assert pod.returncode == 75
    assert Path(env["HARNESS_RUN_FOLDER"], "job.json").read_text() == env["HARNESS_JOB"] + "\n"


@pytest.mark.slow
def test_the_commands_of_two_pods_train_one_job(submit, tmp_path):
    here = [f"cluster.volume_path={tmp_path}", f"cluster.python={sys.executable}", "cluster.gpus_per_node=1"]
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_ports(1)[0], "GLOO_SOCKET_IFNAME": "lo"}
    here += [f"cluster.env.{name}={value}" for name, value in meeting.items()]
    job = submit("--dry-run", "device=cpu", "gpus=2", "train.steps=3", "label=$(MASTER_PORT)", *here)
    command, env = as_started(job["manifests"][0])
    both = 'HARNESS_NODE_RANK=1 "$@" & "$@"; first=$?; wait $! && exit $first'
    run([*_private_network(), "/bin/bash", "-c", both, "pods", *command], env=os.environ | env, timeout=300)
    result = Store(tmp_path / "results").find(job["id"])
    assert (result.status, result.config["label"], len(result.metrics["losses"])) == ("ok", "$(MASTER_PORT)", 3)
    assert "has a result already" in run(command, status=2, env=os.environ | env).stderr


def as_jobset_reads_it(manifest):
    """These models are generated from JobSet's schema, and leave out a field that it lacks."""
    try:
        from kubeflow_trainer_api.models import JobsetV1alpha2JobSet
    except ImportError:
        unavailable("kubeflow-trainer-api is not installed")
    return JobsetV1alpha2JobSet.from_dict(manifest).to_dict()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as env:
        yield env


@pytest.fixture
def kubectl(server, submit, monkeypatch):
    """It follows `submit`, whose kubeconfig it replaces."""
    for name, value in server.items():
        monkeypatch.setenv(name, value)
    return lambda *words, objects=(), status=0: run(["kubectl", *words], status, input=to_yaml(objects))


@pytest.mark.slow
def test_a_real_api_server_takes_the_manifests(submit, kubectl):
    (jobset,) = submit("--dry-run", GOOGLE, "cluster.queue=a3", "checkpoint.local_dir=/fast")["manifests"]
    assert as_jobset_reads_it(jobset) == jobset
    misspelt = jobset | {"spec": jobset["spec"] | {"failurePolicy": {"maxRestart": 1}}}
    assert as_jobset_reads_it(misspelt) != misspelt

    check = ["create", "--dry-run=server", "--validate=strict", "--filename=-"]
    metadata = {"name": jobset["metadata"]["name"] + "-node-0"}
    embedded = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": job_spec(jobset)}
    kubectl(*check, objects=[embedded])
    for right, wrong, said in [
        ('"Never"', '"Always"', "restartPolicy"),
        ('"hostNetwork"', '"hostNetwerk"', "unknown field"),
        ('"limits": {"nvidia.com/gpu": 8', '"limits": {"nvidia.com/gpu": 4', "must be equal"),
        ('-node-0"', "x" * 22 + '"', "DNS label"),
    ]:
        broken = json.loads(json.dumps(embedded).replace(right, wrong))
        assert said in kubectl(*check, objects=[broken], status=1).stderr

    words = [*GOODPUT.split(), "cluster.container=harness:nemo", "cluster.namespace=default"]
    assert "no PersistentVolumeClaim 'harness'" in submit(*words, status=2)
    for name, mode in (("harness", "ReadWriteMany"), ("disk", "ReadWriteOnce")):
        claim = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
        made = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": claim}
        kubectl("create", "--filename=-", objects=[made])
    assert "must be ReadWriteMany" in submit(*words, "cluster.volume_claim=disk", status=2)
    assert "cluster.kind=job" in submit(*words, status=2)
    words += ["cluster.kind=job", "cluster.secrets=[hub]", "cluster.cpus_per_gpu=4", "cluster.memory_gib=64"]
    on_racks = [*words, "hardware=gb300", "cluster=a4xmax"]
    assert "cluster.compute_domain=false" in submit(*on_racks, status=2)
    claiming, _, _, rdma = submit("--dry-run", *on_racks)["manifests"]
    accepted = json.loads(kubectl(*check, "--output=json", objects=[claiming]).stdout)
    assert pod_spec(accepted)["resourceClaims"] == pod_spec(claiming)["resourceClaims"]
    kubectl(*check, objects=[rdma, built(rdma_device_class="ib")[1]])
    assert "Invalid value" in submit(*words, "cluster.service_account=Not Valid", status=2)
    words += ["cluster.tolerations=['pool=a:NoSchedule']", "cluster.claims=[disk:/data]", "cluster.queue=a3"]
    sent = submit(*words, *(f"cluster.env.{name}={text}" for name, text in AWKWARD.items() if text))
    found = kubectl("get", f"job/{sent['job_id']}", f"service/{sent['job_id']}", "--output=json")
    job, service = json.loads(found.stdout)["items"]
    assert service["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]
    variables = as_started(job)[1]
    assert all(variables[name] == text for name, text in AWKWARD.items() if text)
    assert json.loads(variables["HARNESS_JOB"])["submitted_unix_s"] > 0


@pytest.mark.slow
def test_jobs_on_a_real_api_server_are_followed_and_cancelled(submit, kubectl, server, tmp_path, monkeypatch):
    def inside(*words, **options):
        return kubectl("--namespace=lab", *words, **options)

    def set_status(name, **status):
        inside("patch", name, "--subresource=status", "--type=merge", f"--patch={json.dumps({'status': status})}")

    def states(**options):
        return [(job["state"], job["over"]) for job in harness_json("jobs", **options)]

    kubectl("create", "namespace", "lab")
    inside("create", "serviceaccount", "default")
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    made = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "harness"}, "spec": claim}
    inside("create", "--filename=-", objects=[made])
    words = ["device=cpu", "cluster.container=image", "cluster.namespace=lab", "cluster.kind=job", "train.steps=9"]
    sent = submit(*words, "-m", "seed=1,2,3,4")
    running, late, deleted, waiting = (job["job_id"] for job in sent)
    assert "-seed-1-" in running

    now = "2026-01-01T00:00:00Z"
    failure = [{"type": kind, "status": "True", "reason": "DeadlineExceeded"} for kind in ("FailureTarget", "Failed")]
    set_status(f"job/{running}", active=1, ready=1, startTime=now)
    set_status(f"job/{late}", conditions=failure, startTime=now)
    inside("delete", f"job/{deleted}", "--wait=false")
    template = job_spec(sent[0]["manifests"][0])["template"]
    labels = template["metadata"]["labels"] | {"batch.kubernetes.io/job-completion-index": "0"}
    metadata, placed = {"name": f"{running}-0-abcde", "labels": labels}, template["spec"] | {"nodeName": "here"}
    inside(
        "create", "--filename=-", objects=[{"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": placed}]
    )
    line = "step 4/9  loss 5.0000  0.100 s  1,280 tokens/s  so far 1,200 tokens/s, 7 s left\n"
    with node_with_logs("here", line, server):
        jobs = harness_json("jobs")
        assert run([*HARNESS, "logs", running]).stdout == f"[pod/{running}-0-abcde/harness] {line}"
    assert [(job["state"], job["over"], job["status"]) for job in jobs] == [
        ("running", False, None), ("timeout", True, None), ("gone", True, None), ("pending", False, None),
    ]  # fmt: skip
    assert [jobs[0][key] for key in ("step", "steps", "tokens_per_s", "time_left_s")] == [4, 9, 1200, 7]

    elsewhere = json.loads(Path(server["KUBECONFIG"]).read_text())
    elsewhere["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{free_ports(1)[0]}"
    (tmp_path / "down").write_text(json.dumps(elsewhere))
    down = os.environ | {"KUBECONFIG": str(tmp_path / "down")}
    assert states(env=down) == [("unknown", None), ("timeout", True), ("gone", True), ("unknown", None)]
    assert not harness_json("cancel", waiting, status=1, env=down)[0]["cancelled"]

    assert [job["cancelled"] for job in harness_json("cancel", running, late, sent[3]["id"])] == [True, False, True]
    assert inside("get", "jobs", "--output=name").stdout == f"job.batch/{late}\n"
    assert states(env=down) == [("cancelled", True), ("timeout", True), ("gone", True), ("cancelled", True)]


@pytest.mark.parametrize(
    ("suspend", "ready", "condition", "state"),
    [
        (True, 0, None, ("pending", False)),
        (False, 0, None, ("pending", False)),
        (False, 1, None, ("running", False)),
        (False, 0, "Completed", ("completed", True)),
        (False, 0, "Failed", ("failed", True)),
    ],
)
def test_the_state_of_a_jobset(suspend, ready, condition, state):
    counts = {"name": "node", "ready": ready, "active": 1, "succeeded": 0, "failed": 0, "suspended": 0}
    said = {"status": "True", "reason": "x", "message": "y", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    status = {"replicatedJobsStatus": [counts], "conditions": [said | {"type": condition}] if condition else []}
    found = state_of(as_jobset_reads_it({"spec": {"suspend": suspend}, "status": status}))
    assert (found.name, found.over) == state
