"""What a user's class may import, beside `stepbench.Workload` and `stepbench.Switch`."""

from stepbench.settings.training import LrSchedule, Optimizer, TrainingSettings
from stepbench.switches.gradients import GradientType
from stepbench.training.context import Context
from stepbench.training.workload import Batch, Workload

__all__ = ["Batch", "Context", "GradientType", "LrSchedule", "Optimizer", "TrainingSettings", "Workload"]
