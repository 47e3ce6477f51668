site_name: rpdask
site_dir: build/site
strict: true
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}
hooks:
  - workflows/site.py
nav:
  - Start:
      - Installing: index.md
      - tutorial.md
      - automatic.md
      - choosing.md
      - scikit-learn.md
  - Guides:
      - clicks.md
      - cells.md
      - text.md
      - tags.md
      - neighbours.md
      - notebooks/tour.md
      - notebooks/out_of_core.md
  - Data and models:
      - data.md
      - tables.md
      - validating.md
      - decisions.md
      - classifiers.md
      - maps.md
  - Production:
      - serving.md
      - privacy.md
      - jobs.md
      - clusters.md
      - deployment.md
  - Reference:
      - commands.md
      - Python:
          - api/classifiers.md
          - api/transformers.md
          - api/unsupervised.md
          - api/data.md
          - api/validation.md
          - api/models.md
          - api/theory.md
      - performance.md
      - formats.md
      - model-format.md
      - theory.md
      - lptype.md
      - changelog.md
  - Developing:
      - contributing.md
      - architecture.md
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            heading_level: 2
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            inherited_members: true
            filters: ["!^_"]
