import os
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CRDS = ROOT / "crds"
CHART = ROOT / "charts" / "leafwise"
# Public dumps, traces and manifests, which are not part of this repository. Tests skip without them, or use
# a stand-in. `make test-without-data` names a folder that does not exist.
PUBLIC_DATA = Path(os.environ.get("LEAFWISE_PUBLIC_DATA") or ROOT.parent / "shared" / "data")
SELENE = PUBLIC_DATA / "ibnetdiscover" / "selene-compute.txt"


def crds():
    return [
        crd for path in sorted(CRDS.glob("*.yaml")) for crd in yaml.safe_load_all(path.read_text()) if crd
    ]
