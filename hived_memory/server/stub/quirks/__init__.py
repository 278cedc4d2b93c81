"""How mindD's drivers depart from the plain stores. Only `--as-mindd` uses any of this.

Each quirk is an override in a subclass, so the plain stores know nothing of drivers.
"""

from hived_memory.server.stub.quirks import files, memory, postgres
from hived_memory.server.stub.store import Store

STORES: dict[tuple[str, str], type[Store]] = {
    ("memory", "kv"): memory.MemoryKv,
    ("memory", "episodic"): memory.MemoryEpisodic,
    ("memory", "semantic"): memory.MemorySemantic,
    ("memory", "artifact"): memory.MemoryArtifacts,
    ("memory", "lease"): memory.MemoryLeases,
    ("postgres", "kv"): postgres.PostgresKv,
    ("postgres", "episodic"): postgres.PostgresEpisodic,
    ("postgres", "semantic"): postgres.PostgresSemantic,
    ("postgres", "lease"): postgres.PostgresLeases,
    ("fs", "artifact"): files.FsArtifacts,
    ("s3", "artifact"): files.S3Artifacts,
}
"""By driver and block."""

FORGETFUL_DRIVER = "memory"
"""Its namespaces stay out of the data file, so a restart empties them."""
