from pathlib import Path

ROOT = Path(__file__).parents[2]
CRDS = ROOT / "crds"
CHART = ROOT / "charts" / "leafwise"
# Public dumps, traces and manifests, which are not part of this repository. Tests skip without them.
PUBLIC_DATA = ROOT.parent / "shared" / "data"
SELENE = PUBLIC_DATA / "ibnetdiscover" / "selene-compute.txt"
