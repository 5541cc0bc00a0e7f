"""``python -m leafwise.sandbox [SPEC...]`` installs the programs and prints the folder that holds them."""

import sys

from leafwise.sandbox.errors import SandboxError
from leafwise.sandbox.programs import CONTROL_PLANE, install

try:
    print(install(sys.argv[1:] or CONTROL_PLANE))
except SandboxError as error:
    sys.exit(str(error))
