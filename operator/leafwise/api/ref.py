"""The identity of a workload."""

from functools import lru_cache


class WorkloadRef(str):
    """A workload's kind, namespace and name.

    It is also its own text, such as `TrainingJob team/pretrain`, which users see in messages, stamps and
    JSON. So it hashes and sorts as fast as a string, and the planner needs to know nothing more of it.
    """

    __slots__ = ("kind", "name", "namespace", "part", "variant")

    kind: str
    namespace: str
    name: str
    part: str
    """Which of its owner's gangs it is, such as the index of a LeaderWorkerSet's group."""
    variant: int
    """During a rollout, the number of another template of a service. The current template is 0."""

    def __new__(cls, kind: str, namespace: str, name: str, part: str = "", variant: int = 0) -> "WorkloadRef":
        text = f"{kind} {namespace}/{name}" + (f"-{part}" if part else "")
        ref = super().__new__(cls, f"{text} (template {variant})" if variant else text)
        ref.kind, ref.namespace, ref.name, ref.part, ref.variant = kind, namespace, name, part, variant
        return ref

    def __reduce__(self) -> tuple[type["WorkloadRef"], tuple[str, str, str, str, int]]:
        return WorkloadRef, (self.kind, self.namespace, self.name, self.part, self.variant)

    @staticmethod
    def of(text: str) -> "WorkloadRef":
        """The same object if it is one already. Otherwise it is read from its text, as in a pod's stamp."""
        return text if isinstance(text, WorkloadRef) else _read(text)

    @property
    def key(self) -> tuple[str, str]:
        """The namespace and name of its owner."""
        return (self.namespace, self.name)

    @property
    def full_name(self) -> str:
        return f"{self.name}-{self.part}" if self.part else self.name

    def with_variant(self, variant: int) -> "WorkloadRef":
        return workload_ref(self.kind, self.namespace, self.name, self.part, variant)


@lru_cache(maxsize=32768)
def workload_ref(kind: str, namespace: str, name: str, part: str = "", variant: int = 0) -> WorkloadRef:
    """A shared WorkloadRef, since every pod of a workload has the same."""
    return WorkloadRef(kind, namespace, name, part, variant)


def _read(text: str) -> WorkloadRef:
    kind, _, rest = text.partition(" ")
    namespace, _, name = rest.partition("/")
    return workload_ref(kind, namespace, name)
