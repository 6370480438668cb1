"""What a store keeps of a job that went to Kubernetes, whose run folder is on a volume that may be out of sight.

The record lies beside the run folders. If the store is that volume, the pods must still make their own folder.
"""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.launch.job_state import JobState
from harness.launch.kubernetes.jobs import Place
from harness.results import fast_json
from harness.results.store import ON_KUBERNETES, Store, write_whole


@dataclass(frozen=True)
class KubernetesRecord:
    run_id: str
    kind: str
    name: str
    place: Place
    folder: str  # as the pods see it
    job: dict[str, Any]
    ending: JobState | None = None  # kept, because the object may be deleted

    @classmethod
    def read(cls, path: Path) -> "KubernetesRecord":
        fields = fast_json.loads(path.read_bytes())
        ending = fields["ending"] and JobState(**fields["ending"])
        return cls(**fields | {"place": Place(**fields["place"]), "ending": ending})

    def write(self, store: Store) -> None:
        (store.root / ON_KUBERNETES).mkdir(parents=True, exist_ok=True)
        write_whole(store.root / ON_KUBERNETES / self.run_id, json.dumps(dataclasses.asdict(self)) + "\n")
