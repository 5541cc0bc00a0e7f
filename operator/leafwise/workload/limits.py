"""ResourceQuotas and PodDisruptionBudgets, in the planner's terms."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from leafwise.api.base import Json
from leafwise.api.ref import WorkloadRef
from leafwise.api.selector import Expression, LabelSelector
from leafwise.placement.demands import QuotaItem, Service
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.inputs import BudgetSelectors
from leafwise.placement.preemption.single_pods import budgets_over
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.requirements import amounts, pod_total
from leafwise.records.store import Index
from leafwise.records.stores import Stores
from leafwise.workload.lookups import ExpectedPod


class Limits:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._quotas = Index(stores.quotas, lambda quota: quota.namespace)
        self._budgets = Index(stores.budgets, lambda budget: budget.namespace)
        self.budget_selectors: BudgetSelectors = {}
        """It is replaced and never edited, so a plan's input can keep it."""
        stores.budgets.listen(self._budget_changed)

    def has_quota(self, namespace: str) -> bool:
        return bool(self._quotas[namespace])

    def charges(self, namespace: str, pod: ExpectedPod, pods: int) -> tuple[tuple[QuotaItem, int], ...]:
        quotas = [quota for quota in self._quotas[namespace] if _in_scope(quota, pod.spec)]
        each = _usage(pod.spec) | _claimed(pod.requirements) if quotas else {}
        return tuple(
            (QuotaItem(_name(quota), resource), each[resource] * pods)
            for quota in quotas
            for resource in sorted(quota.spec.get("hard") or {})
            if each.get(resource)
        )

    def claim_charges(self, pod: Pod) -> dict[QuotaItem, int]:
        """What the pod's claims take once they are made. A quota with scopes counts no claims."""
        each = _claimed(pod.requirements)
        return {
            QuotaItem(_name(quota), resource): each[resource]
            for quota in self._quotas[pod.namespace]
            if not any(_scope_tests(quota))
            for resource in sorted(quota.spec.get("hard") or {})
            if each.get(resource)
        }

    def replica_charges(self, service: Service, pod_spec: Json | None) -> tuple[tuple[QuotaItem, int], ...]:
        """What one replica takes. Without a pod's spec, limits and quotas with scopes are left out."""
        quotas = self._quotas[WorkloadRef.of(service.ref).namespace]
        each = Counter[str]()
        for pods in service.pod_sets:
            requested = _requested(dict(pods.requirements.requests)) | _claimed(pods.requirements)
            each.update({resource: amount * pods.size for resource, amount in requested.items()})
        each |= Counter(_usage(pod_spec) if pod_spec else {})
        return tuple(
            (QuotaItem(_name(quota), resource), each[resource])
            for quota in quotas
            if (_in_scope(quota, pod_spec) if pod_spec else not any(_scope_tests(quota)))
            for resource in sorted(quota.spec.get("hard") or {})
            if each[resource]
        )

    def quota_hard(self) -> dict[QuotaItem, int]:
        return {
            QuotaItem(_name(quota), resource): hard
            for quota in self._stores.quotas
            for resource, hard in amounts(quota.spec.get("hard")).items()
        }

    def quota_left(self) -> Counter[QuotaItem]:
        left = Counter[QuotaItem]()
        for quota in self._stores.quotas:
            used = amounts(quota.status.get("used"))
            for resource, hard in amounts(quota.spec.get("hard")).items():
                left[QuotaItem(_name(quota), resource)] = hard - used.get(resource, 0)
        return left

    def budgets_over(self, namespace: str, pods: Iterable[Pod]) -> tuple[tuple[str, int], ...]:
        if namespace not in self.budget_selectors:
            return ()
        return budgets_over([pod.identity for pod in pods], self.budget_selectors)

    def _budget_changed(self, old: Object | None, new: Object | None) -> None:
        budget = new or old
        if budget is None or (old and new and old.spec == new.spec):
            return
        selectors = [
            (_name(each), LabelSelector.model_validate(each.spec["selector"]))
            for each in self._budgets[budget.namespace]
            if "selector" in each.spec
        ]
        changed = {**self.budget_selectors, budget.namespace: selectors}
        self.budget_selectors = {namespace: its for namespace, its in changed.items() if its}

    def budgets_met(self) -> set[str]:
        """Those that have as many healthy pods as they ask for, so that one more lets one go."""
        return {
            _name(budget)
            for budget in self._stores.budgets
            if budget.status.get("observedGeneration") == budget.generation
            and budget.status.get("currentHealthy", 0) >= budget.status.get("desiredHealthy", 0)
        }

    def disruptions_allowed(self) -> dict[str, int]:
        return {
            _name(budget): budget.status.get("disruptionsAllowed", 0)
            if budget.status.get("observedGeneration") == budget.generation
            else 0
            for budget in self._stores.budgets
        }


def _name(record: Object) -> str:
    return "/".join(record.key)


def _requested(requests: Mapping[str, int]) -> dict[str, int]:
    usage = {"pods": 1, "count/pods": 1}
    for resource, value in requests.items():
        usage[f"requests.{resource}"] = value
        if "/" not in resource:
            usage[resource] = value
    return usage


def _claimed(requirements: PodRequirements) -> dict[str, int]:
    claims = requirements.claims
    if claims is None:
        return {}
    devices = {f"{name}.deviceclass.resource.k8s.io/devices": number for name, number in claims.classes}
    return devices | {"count/resourceclaims.resource.k8s.io": claims.made}


def _usage(pod_spec: Json) -> dict[str, int]:
    usage = _requested(pod_total(pod_spec))
    limits = pod_total(pod_spec, "limits")
    return usage | {f"limits.{resource}": value for resource, value in limits.items() if "/" not in resource}


def _in_scope(quota: Object, pod_spec: Json) -> bool:
    """A scope is a test of the pod, so the pod is given one label for each scope that it is in."""
    asks = pod_total(pod_spec)
    scopes = {
        "Terminating" if "activeDeadlineSeconds" in pod_spec else "NotTerminating": "",
        "NotBestEffort" if asks["cpu"] or asks["memory"] else "BestEffort": "",
    }
    if name := pod_spec.get("priorityClassName"):
        scopes["PriorityClass"] = name
    return all(test.matches(scopes) for test in _scope_tests(quota))


def _scope_tests(quota: Object) -> Iterator[Expression]:
    for scope in quota.spec.get("scopes") or ():
        yield Expression(key=scope, operator="Exists")
    for each in (quota.spec.get("scopeSelector") or {}).get("matchExpressions") or ():
        yield Expression(key=each["scopeName"], operator=each["operator"], values=each.get("values"))
