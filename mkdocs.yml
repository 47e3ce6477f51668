site_name: rpdask
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Start:
      - index.md
      - tutorial.md
      - automatic.md
      - choosing.md
  - Guides:
      - clicks.md
      - cells.md
      - text.md
      - neighbours.md
  - Reference:
      - data.md
      - tables.md
      - tags.md
      - validating.md
      - decisions.md
      - serving.md
      - jobs.md
      - clusters.md
      - classifiers.md
      - maps.md
      - lptype.md
      - theory.md
      - performance.md
      - formats.md
      - model-format.md
      - api.md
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
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            inherited_members: true
            filters: ["!^_"]
