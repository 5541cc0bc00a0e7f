"""Ray's kinds on a virtual clock: elastic gangs, what is suspended, and pods of an earlier release."""

from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.placement.snapshot.allocations import Removal
from tests.integrations.builders import pod, template
from tests.integrations.ray import ray, ray_labels, ray_spec, worker_group
from tests.support.jobs import policy
from tests.support.workloads import plain_pod
from tests.workload.kinds import GANGS, NAME, RAY_CLUSTER
from tests.workload.stage import NAMESPACE, STAMP, Stage, described, owned_by
from tests.workload.steps import LATE, PREEMPTED, RIVAL, Row, outranked, staged


class Ray(Stage):
    """One RayCluster. A group is given as its fields, with `gpus` and `pod` for its template."""

    def __init__(self, nodes, stated="bulk", autoscales=True, notes=None, **groups):
        super().__init__(GANGS["RayCluster"], tuple(nodes.split()), stated)
        self.templates = {"": template(NAME, stated, gpus=0)}
        self.groups, self.autoscales = {}, autoscales
        for name, fields in groups.items():
            made_from = template(NAME, stated, fields.pop("gpus", 8), notes, **fields.pop("pod", {}))
            self.templates[name], self.groups[name] = made_from, worker_group(name, 0, made_from) | fields
        self.add("head", "", ray_labels(NAME))
        for name, group in self.groups.items():
            self.scale(name, *range(group["replicas"]))

    def scale(self, group, *indexes):
        """Leaves the group with exactly these replicas."""
        fields = self.groups[group]
        fields["replicas"], hosts = len(indexes), fields.get("numOfHosts", 1)
        spec = ray_spec(self.templates[""], *self.groups.values(), enableInTreeAutoscaling=self.autoscales)
        self.put(ray("RayCluster", NAME, spec))
        wanted = {f"{group}-{index}-{host}": (index, host) for index in indexes for host in range(hosts)}
        for old in list(self.cache.pods):
            if old.name.startswith(f"{group}-") and wanted.pop(old.name, None) is None:
                self.cache.pods.remove(old)
        for name, place in wanted.items():
            self.add(name, group, ray_labels(NAME, group, *place))

    def add(self, name, group, labels):
        made = pod(name, self.templates[group], labels, ownerReferences=owned_by(("RayCluster", NAME)))
        self.put(made, uid=f"{name}-{next(self._versions)}")


def test_without_autoscaling_every_worker_is_in_the_gang():
    stage = Ray("a1 a2", autoscales=False, gpu={"replicas": 3, "minReplicas": 1})
    assert stage.run() == {}
    assert stage.scheduler.result.pending[stage.kind.ref].reason == "NeverFits"


def test_with_autoscaling_the_minimum_starts_and_the_others_take_what_there_is():
    stage = Ray("a1 a2 a3", gpu={"replicas": 4, "minReplicas": 2})
    assert stage.step().save.nodes == ("a1", "a1", "a2", "", "")
    assert stage.run() == {"head": "a1", "gpu-0-0": "a1", "gpu-1-0": "a2", "gpu-2-0": "a3"}


def test_the_minimum_does_not_start_in_part():
    assert Ray("a1", gpu={"replicas": 2, "minReplicas": 2}).run() == {}


def test_a_replacement_is_not_held_up_by_a_worker_that_fits_nowhere():
    stage = Ray("a1 a2", gpu={"replicas": 3, "minReplicas": 2})
    before = stage.run()
    stage.scale("gpu", 1, 2)
    stage.groups["gpu"]["minReplicas"] = 3
    stage.scale("gpu", 0, 1, 2)
    assert stage.run() == before


@pytest.mark.parametrize(("stated", "then"), [("bulk", "Bulk"), ("latency", "Latency"), ("auto", "Bulk")])
def test_a_head_with_no_workers_is_light_and_the_first_bring_the_class(stated, then):
    stage = Ray("a1 a2", stated, gpu={"replicas": 0})
    stage.run()
    assert stage.classes() == {"head": "Light"}
    stage.scale("gpu", 0, 1)
    stage.run()
    assert stage.classes() == {"head": "Light", "gpu-0-0": then, "gpu-1-0": then}


@pytest.mark.parametrize(
    ("nodes", "notes", "groups"),
    [
        ("a1 a2 a3 b1 b2 b3", None, "aabb"),
        ("a1 a2 a3 b1", None, ""),
        ("a1 a2 a3 b1", {"segment-size": "1"}, "aaab"),
        ("a1 b1 c1 d1", None, "abcd"),
    ],
    ids=[
        "together",
        "or not at all",
        "unless it has segments of its own",
        "or no leaf group is large enough",
    ],
)
def test_the_hosts_of_a_replica_share_a_leaf_group(nodes, notes, groups):
    stage = Ray(nodes, autoscales=False, notes=notes, gpu={"replicas": 2, "numOfHosts": 2})
    placed = stage.run()
    assert "".join(placed[name][0] for name in sorted(placed) if name != "head") == groups


def test_a_replica_waits_for_all_its_hosts():
    stage = Ray("a1 a2", gpu={"replicas": 0, "numOfHosts": 2})
    stage.run()
    stage.add("gpu-0-0", "gpu", ray_labels(NAME, "gpu", 0, 0))
    assert stage.run().keys() == {"head"}
    stage.scale("gpu", 0)
    assert len(stage.run()) == 3


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from(["one", "two"]), st.sets(st.integers(0, 4), max_size=4)), max_size=6)
)
def test_however_it_is_scaled_no_pod_moves_and_none_waits_beside_room_for_it(history):
    stage = Ray("a1 a2 a3 b1 b2 b3", one={"replicas": 1}, two={"replicas": 0, "numOfHosts": 2})
    placed = stage.run()
    for group, indexes in history:
        stage.scale(group, *indexes)
        before, placed = placed, stage.run()
        assert all(placed[name] == before[name] for name in placed.keys() & before.keys())
        taken = [node for name, node in placed.items() if name != "head"]
        assert len(taken) == len(set(taken))
        free = [node[0] for node in stage.nodes if node not in taken]
        waiting = {each.name[:3] for each in stage.cache.pods if each.gated}
        assert not ("one" in waiting and free) and not ("two" in waiting and len(free) > len(set(free)))
        for first in (name for name in placed if name.startswith("two") and name.endswith("-0")):
            assert placed[first][0] == placed[first[:-1] + "1"][0]
        assert sorted(filter(None, stage.stored_placement()["nodes"])) == sorted(placed.values())


def ray_job(status="Running", **spec):
    def owners(*given):
        job, cluster = GANGS["RayJob"].owners(*given)
        job["status"]["jobDeploymentStatus"] = status
        return [job | {"spec": job["spec"] | spec}, cluster]

    return GANGS["RayJob"]._replace(owners=owners)


every_obstacle = pytest.mark.parametrize(
    "spec", [{"shutdownAfterJobFinishes": False}, {"submissionMode": "InteractiveMode"}], ids=str
)


@every_obstacle
def test_a_ray_job_that_suspension_would_fail_is_never_evicted(spec):
    stage = staged(ray_job(**spec), Row("", "Bound", "rr", "", event="outranked"))
    assert (described(stage.step()), stage.scheduler.result.evictions) == ("", {})


@every_obstacle
def test_nor_may_it_borrow_or_promise_to_end(spec):
    stage = Stage(ray_job("Initializing", **spec))
    stage.submit(limit=100)
    stage.pods("gg")
    assert described(stage.step()) == ""
    reason = stage.scheduler.observer.tracked[stage.kind.ref].assessment.demand.held_back
    assert reason.reason == "InvalidAnnotation" and next(iter(spec)) in reason.message


@pytest.mark.parametrize(
    ("kind", "pods", "spec"),
    [
        (ray_job("Initializing", shutdownAfterJobFinishes=False), "pp", LATE),
        (ray_job("Complete"), "rr", PREEMPTED),
    ],
    ids=["before it is submitted", "after it has ended"],
)
def test_its_cluster_is_suspended_in_its_place(kind, pods, spec):
    assert described(staged(kind, Row("", "Aborting", pods, "", spec=spec)).step()) == "suspend RayCluster"


@pytest.mark.parametrize("status", ["Suspended", "Complete"])
def test_a_ray_job_is_resumed_by_a_new_operator_when_its_cluster_is_gone(status):
    stage = staged(ray_job(status), Row("", "Waiting", "gg", "", spec=PREEMPTED))
    stage.submit(suspended_by_us=True)
    stage.pods("--")
    del stage._unwatched["RayCluster", NAMESPACE, RAY_CLUSTER]
    stage.restart()
    stage.cache.wholes.clear()
    assert described(stage.step()) == "resume RayJob"


def test_the_new_cluster_of_a_ray_job_does_not_join_the_old():
    stage = staged(GANGS["RayJob"], Row("", "Bound", "r-", ""))
    job = stage._unwatched["RayJob", NAMESPACE, NAME]
    stage.put(job | {"status": {"rayClusterName": "train-next2"}})
    stage.put(
        ray("RayCluster", "train-next2", job["spec"]["rayClusterSpec"]),
        ownerReferences=owned_by(("RayJob", NAME)),
    )
    owner = owned_by(("RayCluster", "train-next2"))
    stage.put(pod("new", stage.template, ray_labels("train-next2", "gpu"), ownerReferences=owner))
    assert described(stage.step()) == ""
    assert stage.scheduler.result.nominations[stage.kind.ref] == ("a2",)


def test_the_gated_pods_of_a_starting_ray_job_evict_nobody_while_their_cluster_is_unread():
    stage = staged(GANGS["RayJob"], Row("", "Releasing", "gg", ""))
    stage.cache.wholes.clear()
    stage.put(policy(preemption="LowerPriority"), namespace="")
    stage.restart()
    stage.lookups = "fail"
    stage.rival()
    stage.settle()
    assert [gang.ref for gang in stage.scheduler.inputs.gangs] == [RIVAL]


def test_the_submitter_is_never_evicted_by_itself():
    stage = staged(GANGS["RayJob"], Row("", "Bound", "rr", "", event="outranked"))
    for name in (NAME, "unrelated"):
        stage.put(plain_pod(f"{name}-pod", nodeName="a1"), ownerReferences=owned_by(("Job", name)))
    pods = (stage.cache.pods.get((NAMESPACE, f"{name}-pod")) for name in (NAME, "unrelated"))
    assert [stage.cache.allocation_of(each).standing.removal for each in pods] == [
        Removal.NEVER,
        Removal.UNPLACED,
    ]


def test_during_an_upgrade_a_service_is_not_suspended_for_one_of_its_clusters():
    def owners(*given):
        service, cluster = GANGS["RayService"].owners(*given)
        return [service | {"status": {"pendingServiceStatus": {"rayClusterName": "train-next2"}}}, cluster]

    stage = staged(GANGS["RayService"]._replace(owners=owners), Row("", "Aborting", "pp", "", spec=LATE))
    assert described(stage.step()) == "delete Pod"


@pytest.mark.parametrize("name", ["RayCluster", "RayJob", "RayService", "TFJob", "JAXJob"])
def test_pods_that_an_earlier_release_placed_singly_are_left_alone(name):
    stage = Stage(GANGS[name])
    stage.submit(limit=1)
    stage.pods("rg")
    old = deepcopy(stage._unwatched["Pod", NAMESPACE, stage.kind.pod(0)[0]])
    ref = "{} team/{}".format(*stage.kind.pod(0)[2])
    old["metadata"]["annotations"][STAMP + "work"] = ref
    del old["metadata"]["annotations"][STAMP + "in-gang"]
    stage.put(old, uid=old["metadata"]["uid"])
    stage.now += 3600
    assert described(stage.step(ref)) == "ungate a2"
    outranked(stage)
    stage.settle()
    assert not (stage.scheduler.result.evictions or stage.scheduler.inputs.running)


def test_latency_pods_that_reserve_stay_replicas():
    stage = Ray("a1 a2", "latency", notes={"reserved-replicas": "2"}, gpu={"replicas": 1})
    assert len(stage.run()) == 2 and not stage.cache.placements
