"""What a user's class may import, beside `stepbench.Workload` and `stepbench.Switch`."""

from stepbench.context import Context
from stepbench.training.settings import LrSchedule, Optimizer, TrainingSettings
from stepbench.training.switches.gradients import GradientType
from stepbench.training.workload import Batch, Workload

__all__ = ["Batch", "Context", "GradientType", "LrSchedule", "Optimizer", "TrainingSettings", "Workload"]
