"""A cache of the newest known record of each object of one kind. Only the loop's thread touches it.

Updates come from watches, lists and the responses to our own writes, in any order. Resource versions and the
uids of deleted objects keep a stale update from undoing a newer one.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Generic, TypeVar

from leafwise.api.base import Json
from leafwise.records.objects import Key, Record
from leafwise.records.resources import Resource

R = TypeVar("R", bound=Record)

_MOST_DELETIONS_REMEMBERED = 10_000


class Store(Generic[R]):
    """The records of one resource by namespace and name, like an informer's store, with change listeners."""

    def __init__(
        self, resource: Resource, read: Callable[[Json], R], labels: str = "", *, optional: bool = False
    ) -> None:
        self.resource = resource
        self.read = read
        self.labels = labels
        self.optional = optional
        """Whether Leafwise can run without this resource if it is not allowed to list it."""
        self.synced = False
        self.is_served = False
        """Whether the last list was answered, if only with no objects."""
        self.prepare: Callable[[R], R] = lambda record: record
        """Adds to a record what depends on other objects. See `revise`."""
        self._newer_than_list: set[str] | None = None
        self._records: dict[Key, R] = {}
        self._deleted: dict[str, float] = {}
        """By uid, the last version of an object that was deleted."""
        self._listeners: list[Callable[[R | None, R | None], None]] = []

    def __iter__(self) -> Iterator[R]:
        return iter(self._records.values())

    def __len__(self) -> int:
        return len(self._records)

    def get(self, key: Key) -> R | None:
        return self._records.get(key)

    def listen(self, listener: Callable[[R | None, R | None], None]) -> None:
        """Calls `listener` on every change, with the old and the new record. One of them may be None."""
        self._listeners.append(listener)

    def on_change(self, listener: Callable[[R], object]) -> None:
        """Calls `listener` with each record that is added or dropped, so with both on an update."""

        def both(old: R | None, new: R | None) -> None:
            for record in filter(None, (old, new)):
                listener(record)

        self.listen(both)

    def put(self, record: R) -> None:
        """Stores a record, unless a version at least as new, or its deletion, is already known."""
        old = self._records.get(record.key)
        if record.version <= self._deleted.get(record.uid, -1) or (old and old.version >= record.version):
            return
        self._note(record)
        self._keep(old, record)

    def revise(self, key: Key) -> None:
        """Prepares a record again, because something that it depends on has changed."""
        old = self._records[key]
        new = self._records[key] = self.prepare(old)
        if new is not old:
            self._tell(old, new)

    def refresh(self, record: R) -> None:
        """Like `put`, but only for an object still cached, so that a late response cannot bring one back."""
        if (old := self._records.get(record.key)) and old.uid == record.uid:
            self.put(record)

    def remove(self, record: Record) -> None:
        self._note(record)
        # An object that only lost the label that is watched can come back with its uid.
        self._deleted[record.uid] = record.version if self.labels else math.inf
        if len(self._deleted) > _MOST_DELETIONS_REMEMBERED:
            del self._deleted[next(iter(self._deleted))]
        if (old := self._records.get(record.key)) and old.uid == record.uid:
            del self._records[record.key]
            self._tell(old, None)

    def begin_list(self) -> None:
        """Marks the moment before a list request.

        The list then overrules everything known so far, whatever its version, since versions go back when
        etcd is restored from a backup.
        """
        self._newer_than_list = set()

    def replace(self, records: Collection[R], version: int) -> None:
        """Replaces the contents with the result of a list. Records that are newer than the list stay.

        Version 0 stands for a resource that cannot be listed.
        """
        newer, self._newer_than_list = self._newer_than_list, None

        def is_overruled(uid: str) -> bool:
            return newer is not None and uid not in newer

        listed = {record.uid for record in records}
        for old in [each for each in self if each.uid not in listed]:
            if old.version <= version or is_overruled(old.uid):
                self.remove(old)
        for record in records:
            known = self._records.get(record.key)
            if not is_overruled(record.uid) or (known and not is_overruled(known.uid)):
                self.put(record)
            elif known is None or (known.uid, known.version) != (record.uid, record.version):
                self._deleted.pop(record.uid, None)
                self._keep(known, record)
        self.synced, self.is_served = True, version > 0

    def _keep(self, old: R | None, record: R) -> None:
        new = self._records[record.key] = self.prepare(record)
        self._tell(old, new)

    def _note(self, record: Record) -> None:
        if self._newer_than_list is not None:
            self._newer_than_list.add(record.uid)

    def _tell(self, old: R | None, new: R | None) -> None:
        for listener in self._listeners:
            listener(old, new)


class Index(Generic[R]):
    """The records of a store by some other key. A record whose key is None is left out."""

    def __init__(self, store: Store[R], key_of: Callable[[R], Hashable | None]) -> None:
        self._key_of = key_of
        self._members: dict[Hashable, dict[str, R]] = defaultdict(dict)
        store.listen(self._update)

    def __getitem__(self, key: Hashable) -> Collection[R]:
        return self._members[key].values() if key in self._members else ()

    def _update(self, old: R | None, new: R | None) -> None:
        if old and (key := self._key_of(old)) is not None:
            del self._members[key][old.uid]
            if not self._members[key]:
                del self._members[key]
        if new and (key := self._key_of(new)) is not None:
            self._members[key][new.uid] = new
