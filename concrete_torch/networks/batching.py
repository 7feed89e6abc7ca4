"""Grouping networks into batches for Levenberg-Marquardt (LM)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from concrete_torch.kernels.layout import Architecture, Layout
from concrete_torch.networks.architectures import group_by_architecture
from concrete_torch.networks.lm_systems import StepCost, choose_dense_system, choose_system
from concrete_torch.runtime.devices import DeviceProfile, get_device_profile

# An architecture may join one of this many latest groups, which are the closest to it in size.
_MAX_MERGE_TARGETS = 8
# On a CPU, work is split into this many tasks whatever the core count, which keeps results equal.
_CPU_TASK_COUNT = 2
# A step with less work than this is not split into tasks, but its kernels use every core.
_MIN_TASK_NS = 1e7


class BatchPlan(NamedTuple):
    """The networks that LM trains together.

    Attributes:
        indices: Their indices in the caller's list.
        hidden: The widths to which all are padded. It is empty for modules.
        cost: The cost of one network's step.
    """

    indices: list[int]
    hidden: Architecture  # the widths that all are padded to; empty for modules
    cost: StepCost

    @property
    def nanoseconds(self) -> float:
        return len(self.indices) * self.cost.nanoseconds

    @property
    def element_count(self) -> int:
        return len(self.indices) * self.cost.element_count


def plan_batches(
    input_count: int, architectures: Sequence[Architecture], row_count: int, device: torch.device
) -> list[BatchPlan]:
    """Group perceptrons into batches for `row_count` training rows, slowest batch first."""
    profile = get_device_profile(device)
    groups = _group_similar_networks(input_count, architectures, row_count, profile)
    return _split_groups(groups, profile.max_lm_batch_elements, device)


def plan_module_batches(
    module_count: int, size: int, row_count: int, device: torch.device
) -> list[BatchPlan]:
    """Group modules of `size` trainable weights each into batches."""
    group = BatchPlan(list(range(module_count)), (), choose_dense_system(size, row_count))
    # A step of torch.func has more overhead than one of the kernels, so its batches are larger.
    return _split_groups([group], 2 * get_device_profile(device).max_lm_batch_elements, device)


def _split_groups(
    groups: Sequence[BatchPlan], max_elements: int, device: torch.device
) -> list[BatchPlan]:
    """Split each group until it fits the memory limit and the CPU's tasks are balanced."""
    task_count = _CPU_TASK_COUNT if device.type == "cpu" else 1
    max_task_ns = max(sum(group.nanoseconds for group in groups) / task_count, _MIN_TASK_NS)
    batches = []
    for group in groups:
        ratios = (
            group.element_count / max_elements,
            group.nanoseconds / max_task_ns,
        )
        count = math.ceil(max(ratios) - 1e-9)
        if count > 1:
            count = min(len(group.indices), count + -count % task_count)
        batches += [group._replace(indices=group.indices[k::count]) for k in range(count)]
    return sorted(batches, key=lambda batch: -batch.nanoseconds)


def _group_similar_networks(
    input_count: int, architectures: Sequence[Architecture], row_count: int, profile: DeviceProfile
) -> list[BatchPlan]:
    """Pad networks to one layout where the padding costs less than a separate batch's overhead."""

    def create_plan(indices: list[int], *shapes: Architecture) -> BatchPlan:
        layout = Layout.from_architectures(input_count, shapes)
        return BatchPlan(indices, layout.hidden, choose_system(layout, row_count))

    by_architecture = group_by_architecture(architectures)
    plans = [create_plan(indices, hidden) for hidden, indices in by_architecture.items()]
    groups: list[BatchPlan] = []
    for plan in sorted(
        plans, key=lambda plan: (len(plan.hidden), -Layout(input_count, plan.hidden).size)
    ):
        merges = []
        for index in range(max(0, len(groups) - _MAX_MERGE_TARGETS), len(groups)):
            group = groups[index]
            if len(group.hidden) == len(plan.hidden):
                shapes = group.hidden, plan.hidden
                merged = create_plan(group.indices + plan.indices, *shapes)
                if merged.element_count <= profile.max_lm_batch_elements:
                    waste = merged.nanoseconds - group.nanoseconds - plan.nanoseconds
                    merges.append((waste, index, merged))
        if merges and (best := min(merges))[0] < profile.lm_step_overhead_ns:
            groups[best[1]] = best[2]
        else:
            groups.append(plan)
    return groups
