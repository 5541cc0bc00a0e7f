site_name: Leafwise
site_description: A Kubernetes operator for fabric-aware scheduling on GPU clusters
site_dir: build/site
# The workflow that publishes the site sets these two.
site_url: !ENV [SITE_URL, ""]
repo_url: !ENV [REPO_URL, ""]
strict: true
hooks: [hack/site_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal}

markdown_extensions:
  - mdx_truly_sane_lists # Nests a list that is indented by two spaces, as GitHub does.
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: index.md
  - Getting started:
      - tutorial.md
      - install.md
      - fabrics.md
      - jobs.md
  - Concepts:
      - concepts.md
      - partition.md
      - traffic.md
      - architecture.md
      - comparison.md
  - Guides:
      - Workloads:
          - workloads.md
          - kinds.md
          - sweeps.md
          - checkpoints.md
          - exclusive-topology.md
          - gpus.md
          - serving.md
          - vllm.md
      - Administration:
          - policy.md
          - teams.md
          - kueue.md
          - lanes.md
          - gitops.md
          - operations.md
      - Observing and planning:
          - seeing.md
          - telemetry.md
          - simulate.md
      - Development:
          - contributing.md
          - adding-a-kind.md
  - Reference:
      - api.md
      - cli.md
      - values.md
      - metrics.md
      - results.md
      - lab.md
      - performance.md
