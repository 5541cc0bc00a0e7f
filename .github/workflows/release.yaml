# Publishes the image, the chart and the wheel of a tag. docs/install.md lists the settings that it needs.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write # For the release that holds the wheel.
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install helm
        run: |
          make setup
          .venv/bin/python -m leafwise.sandbox kubernetes-helm >>"$GITHUB_PATH"
      # Before anything is pushed, so that a wrong tag publishes nothing.
      - name: Build the chart and the wheel
        run: |
          PYTHON=.venv/bin/python hack/package.sh "$GITHUB_REF_NAME" "${REGISTRY:?set this repository variable}/leafwise" dist
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      - name: Log in
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Build and push the image
        run: docker buildx build --platform linux/amd64,linux/arm64 --tag "$REGISTRY/leafwise:$VERSION" --push .
      - name: Push the chart
        run: helm push "dist/leafwise-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Publish the wheel
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
