import os

# These download every dependency twice, so only `make test-install` collects them.
collect_ignore = [] if os.environ.get("LEAFWISE_INSTALL") else ["test_clean_environments.py"]
