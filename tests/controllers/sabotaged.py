"""The `leafwise` command, with a fault that a test sets off by making a Node of that name."""

import threading

from leafwise.cli.main import main
from leafwise.records.nodes import NodeRecord
from leafwise.records.store import Store

put, read = Store.put, NodeRecord.read


def put_on_the_loop(store, record):
    if record.name == "kill-the-loop":
        raise SystemExit
    if record.name == "hang-the-loop":
        threading.Event().wait()
    put(store, record)


def read_on_the_watch(raw, *args, **options):
    if raw["metadata"]["name"] == "kill-the-watch":
        raise SystemExit
    return read(raw, *args, **options)


if __name__ == "__main__":
    Store.put, NodeRecord.read = put_on_the_loop, read_on_the_watch
    main()
