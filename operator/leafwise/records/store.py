"""The newest known record of each object of one kind. Only the loop's thread touches it.

News comes from watches, lists and the answers to our own writes, in any order. Versions and the uids of
deleted objects keep an old report from undoing a newer one.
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
    def __init__(
        self, resource: Resource, read: Callable[[Json], R], labels: str = "", *, optional: bool = False
    ) -> None:
        self.resource = resource
        self.read = read
        self.labels = labels
        self.optional = optional
        """Whether Leafwise can do without it, where it may not be listed."""
        self.synced = False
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
        """It is called with the old and the new record; one of them may be None."""
        self._listeners.append(listener)

    def on_change(self, listener: Callable[[R], object]) -> None:
        """It is called with each record that comes or goes."""

        def both(old: R | None, new: R | None) -> None:
            for record in filter(None, (old, new)):
                listener(record)

        self.listen(both)

    def put(self, record: R) -> None:
        old = self._records.get(record.key)
        if record.version <= self._deleted.get(record.uid, -1) or (old and old.version >= record.version):
            return
        self._note(record)
        self._records[record.key] = record
        self._tell(old, record)

    def refresh(self, record: R) -> None:
        """Like `put`, for a late answer that must not bring an object back."""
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
        """Marks the moment before a list is asked for. The list then overrules everything known so far,
        whatever its version, since versions go back when etcd is restored from a backup."""
        self._newer_than_list = set()

    def replace(self, records: Collection[R], version: int) -> None:
        """Takes in a whole list. What is newer than the list stays."""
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
                self._records[record.key] = record
                self._tell(known, record)
        self.synced = True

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
