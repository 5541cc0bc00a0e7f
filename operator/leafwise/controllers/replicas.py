"""The pods of one service: which wait, which can never start, and which a scale-down should take first."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from leafwise.api import names
from leafwise.cluster.writer import Lane
from leafwise.controllers.context import Context
from leafwise.placement.demands import SchedulingResult, Service
from leafwise.placement.serving.replicas import keep_order
from leafwise.records.pods import Pod
from leafwise.records.resources import PODS


class Replicas:
    """One look at the pods. During a rollout they differ, and each variant is a Service of its own."""

    def __init__(self, context: Context, pods: Sequence[Pod], wanted: Service) -> None:
        """`wanted` describes the pods that the owner makes now, and the room to keep for them."""
        self._context = context
        self.ref = wanted.ref
        self.pods = sorted((pod for pod in pods if pod.active), key=lambda pod: (pod.created, pod.name))
        self.placed = [
            (pod, allocation) for pod in self.pods if (allocation := context.ledger.allocation_of(pod))
        ]
        variants: dict[Service, list[Pod]] = defaultdict(list)
        for pod in self.pods:
            if pod.awaits_us and not context.ledger.is_assumed(pod):
                traffic_class, use = context.ledger.rules.declared(pod)
                requirements = context.constraints.of_pod(self.ref, pod)
                variants[
                    replace(wanted, requirements=requirements, traffic_class=traffic_class, use=use)
                ].append(pod)
        running = tuple(
            allocation.node
            for _, allocation in self.placed
            if allocation.traffic_class is wanted.traffic_class
        )
        self.main = replace(wanted, running=running, waiting=len(variants[wanted]))
        self.services = {self.main: variants.pop(wanted)}
        for number, (variant, waiting) in enumerate(variants.items(), 1):
            other = replace(variant, ref=f"{self.ref} (template {number})", replicas=0, surge=0, reserved=0)
            self.services[replace(other, running=running, waiting=len(waiting))] = waiting

    def release(self, plan: SchedulingResult) -> bool:
        """Whether any pod was released."""
        released = False
        for service, pods in self.services.items():
            for pod, allocation in zip(
                pods, service.allocations(plan.starts.get(service.ref, ())), strict=False
            ):
                self._context.releaser.release(pod, allocation._replace(ref=self.ref), Lane.REPLICAS)
                released = True
        return released

    def replace_hopeless(
        self, announce: Callable[[Pod, str], object], again: Callable[[float], object]
    ) -> None:
        for pod in self.pods:
            if news := self._context.releaser.replace_if_hopeless(self.ref, pod, again):
                announce(pod, news)

    def steer_scale_down(self, again: Callable[[float], object]) -> None:
        """The ReplicaSet deletes the lowest cost first. Costs that are already in order are left alone."""
        context = self._context
        bound = [pod for pod, _ in self.placed if pod.node]
        if len(bound) < max(len(self.placed), 2):
            return
        bound.sort(key=lambda pod: -_cost(pod, -(2**31)))
        service = replace(self.main, running=tuple(pod.node for pod in bound))
        ceiling = 0
        for index in keep_order(context.ledger.cluster_state.snapshot(), service):
            pod = bound[index]
            if -(2**30) < _cost(pod, ceiling) < ceiling:
                ceiling = _cost(pod, ceiling)
                continue
            ceiling -= 1
            self._set_cost(pod, ceiling, again)

    def _set_cost(self, pod: Pod, cost: int, again: Callable[[float], object]) -> None:
        context, pods = self._context, self._context.cache.pods
        patch = {"metadata": {"uid": pod.uid, "annotations": {names.DELETION_COST_ANNOTATION: str(cost)}}}

        def done(written: Pod) -> None:
            pods.refresh(written)
            again(0)

        context.writer.submit(
            Lane.CHORES,
            ("cost", pod.uid),
            lambda: pods.read(context.client.patch(PODS, *pod.key, patch)),
            done,
            lambda error: again(context.clock() + 2),
        )


def _cost(pod: Pod, default: int) -> int:
    try:
        return int(pod.annotations[names.DELETION_COST_ANNOTATION])
    except (KeyError, ValueError):
        return default
