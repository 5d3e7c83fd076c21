# The site of the manual, which `make docs` builds with Zensical.
site_name: wideattn
use_directory_urls: false # so that site/ also opens from the disk
exclude_docs: |
  *.py
  __pycache__/

theme:
  font: false # which the page would fetch from Google
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors of GitHub, so that a link also works in plain Markdown.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Home: README.md
  - Tutorials:
      - tutorials/texts.md
      - tutorials/language-model.md
      - tutorials/reshaping.md
      - tutorials/idea.md
      - tutorials/pod.md
  - Guides:
      - guides/studies.md
      - guides/tasks.md
      - guides/statistics.md
      - guides/runs.md
      - guides/pretrained.md
      - guides/distillation.md
      - guides/language-models.md
      - guides/reshaping.md
      - guides/tests.md
      - Scaling: guides/scaling.md
      - guides/generation.md
      - guides/performance.md
      - guides/clusters.md
      - guides/launching.md
      - guides/model.md
      - guides/attention.md
      - guides/theory.md
      - guides/library.md
      - guides/extending.md
      - guides/architecture.md
  - Reference:
      - Settings: reference/settings.md
      - Presets: reference/presets.md
      - Commands: reference/commands.md
      - Files: reference/files.md
      - Python: reference/python.md
      - Experiments: reference/experiments.md
  - Findings:
      - Wide or deep?: findings/README.md
      - findings/benchmarks.md
      - findings/reproducing.md
