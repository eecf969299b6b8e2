"""Everything that is stored on disk.

Files written by a release must open in every later one: a new field needs a default, and any other change
needs a higher FORMAT_VERSION and a migration in `load`.
"""

from stepbench.records.features import FeatureSet, Shard
from stepbench.records.files import (
    FORMAT_VERSION,
    Damaged,
    Stored,
    Values,
    digest,
    file_digest,
    load,
    save,
    write_whole,
)
from stepbench.records.log import LogStep, TrainingLog
from stepbench.records.machine import Machine, Peaks
from stepbench.records.plan import (
    Allocation,
    Comparison,
    Effort,
    Experiment,
    Import,
    Job,
    Member,
    Pair,
    Plan,
    Point,
    Request,
    Script,
)
from stepbench.records.profile import MAX_UNPACKED_MB, Gemm, Kernel, Profile, Rules, Timeline
from stepbench.records.rank import (
    EXTRACTION,
    FAILURES,
    Evidence,
    Failure,
    Footprint,
    Parity,
    RankReport,
    Status,
    Steps,
    TunedGemm,
    Work,
)
from stepbench.records.result import BatchSearch, Figures, Reading, Result, Round

__all__ = [
    "EXTRACTION",
    "FAILURES",
    "FORMAT_VERSION",
    "MAX_UNPACKED_MB",
    "Allocation",
    "BatchSearch",
    "Comparison",
    "Damaged",
    "Effort",
    "Evidence",
    "Experiment",
    "Failure",
    "FeatureSet",
    "Figures",
    "Footprint",
    "Gemm",
    "Import",
    "Job",
    "Kernel",
    "LogStep",
    "Machine",
    "Member",
    "Pair",
    "Parity",
    "Peaks",
    "Plan",
    "Point",
    "Profile",
    "RankReport",
    "Reading",
    "Request",
    "Result",
    "Round",
    "Rules",
    "Script",
    "Shard",
    "Status",
    "Steps",
    "Stored",
    "Timeline",
    "TrainingLog",
    "TunedGemm",
    "Values",
    "Work",
    "digest",
    "file_digest",
    "load",
    "save",
    "write_whole",
]
