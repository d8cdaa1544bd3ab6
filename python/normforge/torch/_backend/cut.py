"""Cuts a graph into the regions that save the most trips to memory.

Each grows from the last step that is still free, by the neighbours that add to its saving. Savings
are in proportion to the tensors' sizes, so a batch of any size is cut in the same way.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._translate.dimensions import UntranslatableError
from .._translate.region import Translation, translations
from .._translate.values import Operation
from .flow import Flow, Kind, Step

# A step may cost more than it saves until this many of those before it have joined too.
_PATIENCE = 4


@dataclass(eq=False)
class Candidate:
    flow: Flow
    members: Sequence[Step]  # in the graph's order
    saving: float = float("-inf")  # in bytes
    refusal: str = ""  # why it is no kernel
    best: Translation | None = None

    def translations(self) -> Iterator[Translation]:
        flow, members = self.flow, self.members
        outputs = {
            value: None
            for step in members
            for node, value in flow.carriers(step)
            if any(user not in members for user in flow.consumers(node))
        }

        def may_see(view: Operation) -> bool:
            step = flow.step_of.get(view)
            return bool(step and step.kind is Kind.VIEW and step.segment == members[0].segment)

        if not outputs:
            raise UntranslatableError("its result is not used")
        operations = {each for step in members for each in step.operations}
        return translations(operations, list(outputs), may_see)


class Cut(NamedTuple):
    flow: Flow
    regions: list[Candidate]
    left: dict[Step, str]  # with the reason


def _cost_in_pytorch(flow: Flow, step: Step) -> float:
    """A gradient that must be summed takes PyTorch another trip."""
    total = 0.0
    for each in step.operations:
        largest = max(value.bytes for value in each.operands + each.results)
        sums = any(v.requires_grad and v.bytes < largest / 2 for v in each.operands)
        passes = each.row.passes + 0.25 * (
            sums and each.results[0].requires_grad and not each.row.is_view
        )
        total += passes * sum(value.bytes for value in each.operands + each.results)
    return total / 2 if step.node in flow.biases else total  # which is only written


def _is_convex(members: Sequence[Step]) -> bool:
    """Whether no other step must come between two of them."""
    bits = before = after = 0
    for step in members:
        bits, before, after = bits | step.bit, before | step.ancestors, after | step.descendants
    return not before & after & ~bits


class _Cutter:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.costs = {
            s: _cost_in_pytorch(flow, s) for s in flow.steps.values() if s.kind is Kind.FUSABLE
        }
        self.free = set(self.costs)

    def _weigh(self, members: Sequence[Step]) -> Candidate:
        candidate = Candidate(self.flow, sorted(members, key=lambda step: step.place))
        try:
            best = candidate.best = next(candidate.translations())
        except UntranslatableError as error:
            candidate.refusal = str(error)
            return candidate
        read = {value.producer for value in best.walk.arrays}
        idle = [step for step in members if read.isdisjoint(step.operations)]
        if any(each.writes for step in idle for each in step.operations):
            candidate.refusal = "a change in place would be lost"
        else:
            candidate.saving = sum(self.costs[step] for step in members) - best.layout.cost
        return candidate

    def _may_join(self, members: Sequence[Step], step: Step) -> bool:
        is_free = step in self.free and step not in members and step.segment == members[0].segment
        return is_free and _is_convex([*members, step])

    def _improved(self, region: Candidate, added: Sequence[Step]) -> Candidate | None:
        """The region with these steps, and with those before them if that is what makes it pay."""
        members, added = [*region.members, *added], list(added) or list(region.members)
        for _ in range(_PATIENCE + 1):
            if (
                len(members) > len(region.members)
                and (trial := self._weigh(members)).saving > region.saving
            ):
                return trial
            producers = [
                p
                for step in added
                for p in self.flow.producers(step.node)
                if self._may_join(members, p)
            ]
            if not producers:
                break
            added.append(max(producers, key=lambda step: step.place))
            members.append(added[-1])
        return None

    def grow(self, seed: Step) -> Candidate:
        region, tried = self._weigh([seed]), set()
        if region.refusal:
            region = self._improved(region, []) or region
        while not region.refusal:
            neighbours = {
                neighbour
                for step in region.members
                for neighbour in (*self.flow.producers(step.node), *self.flow.consumers(step.node))
                if neighbour not in tried and self._may_join(region.members, neighbour)
            }
            if not neighbours:
                break
            tried.add(step := max(neighbours, key=lambda step: step.place))
            region = self._improved(region, [step]) or region
        return region


def cut(flow: Flow) -> Cut:
    cutter, regions = _Cutter(flow), []
    reasons = {step: step.reason for step in flow.steps.values()}
    for step in reversed(cutter.costs):
        if step not in cutter.free:
            continue
        region = cutter.grow(step)
        if region.saving > 0:
            regions.append(region)
            cutter.free.difference_update(region.members)
            flow.join(list(region.members))
        else:
            reasons[step] = region.refusal or "a kernel would move no fewer bytes"
    taken = {step for region in regions for step in region.members}
    left = {
        s: why for s, why in reasons.items() if why and s not in taken and s.node not in flow.biases
    }
    return Cut(flow, regions[::-1], left)
