#!/usr/bin/env bash
# package.sh TAG IMAGE FOLDER: builds a release's wheel, and its chart with IMAGE as the default repository.
set -euo pipefail

die() { echo "error: $*" >&2; exit 1; }

[[ $# == 3 ]] || die "usage: $0 TAG IMAGE FOLDER"
tag=$1 image=$2 folder=$3
repo=$(cd "$(dirname "$0")/.." && pwd)

# has FILE LINE
has() { grep --quiet --line-regexp --fixed-strings "$2" "$repo/$1" || die "the tag is $tag, but $1 does not say $2"; }
has operator/leafwise/__init__.py "__version__ = \"${tag#v}\""
has charts/leafwise/Chart.yaml "version: ${tag#v}"
has charts/leafwise/Chart.yaml "appVersion: \"${tag#v}\""

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r "$repo/charts/leafwise" "$copy"
sed -e '/# No image is published/d' -e "s|repository: localhost/leafwise|repository: $image|" \
  "$repo/charts/leafwise/values.yaml" >"$copy/leafwise/values.yaml"
helm package "$copy/leafwise" --destination "$folder"
"${PYTHON:-python3}" -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$folder" "$repo"
