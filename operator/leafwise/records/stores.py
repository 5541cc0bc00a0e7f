"""Every store that decisions are made from."""

from collections.abc import Collection
from functools import partial
from typing import Any

from leafwise.api import names
from leafwise.records import resources
from leafwise.records.nodes import NodeRecord
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.store import R, Store


class Cache:
    def __init__(self, accelerators: Collection[str], stuck_after: float) -> None:
        self.stores: list[Store[Any]] = []
        self.nodes = self.add(Store(resources.NODES, partial(NodeRecord.read, accelerators=accelerators)))
        self.pods = self.add(
            Store(resources.PODS, partial(Pod.read, accelerators=accelerators, stuck_after=stuck_after))
        )
        self.namespaces = self.add(Store(resources.NAMESPACES, Object.read))
        self.quotas = self.add(Store(resources.QUOTAS, Object.read))
        self.budgets = self.add(Store(resources.BUDGETS, Object.read))
        self.jobs = self.add(Store(resources.JOBS, Object.read, names.TRAINING_JOB_LABEL))
        self.services = self.add(Store(resources.SERVICES, Object.read, names.TRAINING_JOB_LABEL))
        self.deployments = self.add(Store(resources.DEPLOYMENTS, Object.read, names.INFERENCE_JOB_LABEL))
        self.placements = self.add(Store(resources.PLACEMENTS, Object.read))
        self.fabrics = self.add(Store(resources.FABRICS, Object.read))
        self.policies = self.add(Store(resources.POLICIES, Object.read))
        self.training_jobs = self.add(Store(resources.TRAINING_JOBS, Object.read))
        self.inference_jobs = self.add(Store(resources.INFERENCE_JOBS, Object.read))

    def add(self, store: Store[R]) -> Store[R]:
        self.stores.append(store)
        return store

    @property
    def written_by_users(self) -> tuple[Store[Object], ...]:
        return (self.fabrics, self.policies, self.training_jobs, self.inference_jobs)

    @property
    def synced(self) -> bool:
        return all(store.synced for store in self.stores)
