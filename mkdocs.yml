site_name: jaxsparse
site_dir: build/site
use_directory_urls: false # so that the site also opens from a folder, with no server
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/mkdocs_hooks.py]
watch: [README.md, notebooks]

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true }
  - toc: { permalink: true }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - analysis.md
      - fitting.md
      - tables.md
      - selection.md
      - study.md
      - inference.md
      - command-line.md
      - saving.md
      - migrating.md
      - jax.md
      - extending.md
  - Notebooks:
      - notebooks/tour.md
      - notebooks/paper.md
      - notebooks/embedding.md
      - notebooks/devices.md
  - Reference:
      - api.md
      - mathematics.md
      - paper.md
      - performance.md
      - CHANGELOG.md
  - Contributing:
      - architecture.md
      - development.md
