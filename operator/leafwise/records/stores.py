"""A store for every kind that decisions are made from."""

from collections.abc import Collection
from functools import partial
from typing import Any

from leafwise.api import names
from leafwise.records import resources
from leafwise.records.devices.claims import Claim, ClaimTemplate, DeviceClass, TaintRule
from leafwise.records.devices.slices import Slice
from leafwise.records.kueue import ADMISSION_CHECKS, FLAVORS, KUEUE_WORKLOADS, KueueWorkload
from leafwise.records.link_reports import LinkReport
from leafwise.records.nodes import NodeRecord
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.priorities import PriorityClass
from leafwise.records.resources import Resource
from leafwise.records.store import Store


class Stores:
    def __init__(self, accelerators: Collection[str], stuck_after: float) -> None:
        self.accelerators = frozenset(accelerators)
        read_pod = partial(Pod.read, accelerators=accelerators, stuck_after=stuck_after)
        self.nodes = Store(resources.NODES, partial(NodeRecord.read, accelerators=accelerators))
        self.pods = Store(resources.PODS, read_pod)
        self.namespaces = Store(resources.NAMESPACES, Object.read)
        self.quotas = Store(resources.QUOTAS, Object.read)
        self.budgets = Store(resources.BUDGETS, Object.read)
        self.jobs = Store(resources.JOBS, Object.read, names.TRAINING_JOB_LABEL)
        self.services = Store(resources.SERVICES, Object.read, names.TRAINING_JOB_LABEL)
        self.labelled_deployments = Store(resources.DEPLOYMENTS, Object.read, names.CLASS_LABEL)
        """Those with the label on themselves, which are known with no pod. `store_of` gives the next."""
        self.deployments = Store(resources.DEPLOYMENTS, Object.read, names.INFERENCE_JOB_LABEL)
        self.placements = Store(resources.PLACEMENTS, Object.read)
        self.fabrics = Store(resources.FABRICS, Object.read)
        self.policies = Store(resources.POLICIES, Object.read)
        self.training_jobs = Store(resources.TRAINING_JOBS, Object.read_sharing)
        self.inference_jobs = Store(resources.INFERENCE_JOBS, Object.read)
        self.link_reports = Store(resources.LINK_REPORTS, LinkReport.read)
        # A role that was written for an earlier release does not grant the rest, and Kueue may be absent.
        self.limit_ranges = Store(resources.LIMIT_RANGES, Object.read, optional=True)
        self.priority_classes = Store(resources.PRIORITY_CLASSES, PriorityClass.read, optional=True)
        self.kueue_workloads = Store(KUEUE_WORKLOADS, KueueWorkload.read, optional=True)
        self.admission_checks = Store(ADMISSION_CHECKS, Object.read, optional=True)
        self.flavors = Store(FLAVORS, Object.read, optional=True)
        self.slices = Store(resources.SLICES, Slice.read, optional=True)
        self.device_classes = Store(resources.DEVICE_CLASSES, DeviceClass.read, optional=True)
        self.claims = Store(resources.CLAIMS, Claim.read, optional=True)
        self.claim_templates = Store(resources.CLAIM_TEMPLATES, ClaimTemplate.read, optional=True)
        self.taint_rules = [Store(each, TaintRule.read, optional=True) for each in resources.TAINT_RULES]
        self.stores: list[Store[Any]] = [each for each in vars(self).values() if isinstance(each, Store)]
        self.stores += self.taint_rules
        self._by_resource = {store.resource: store for store in self.stores}

    def store_of(self, resource: Resource) -> Store[Any] | None:
        return self._by_resource.get(resource)

    @property
    def synced(self) -> bool:
        return all(store.synced for store in self.stores)
