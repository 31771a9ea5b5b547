site_name: mcp-gym
site_description: Markov cost processes, and certified tail risk for any policy
theme:
  name: readthedocs
  highlightjs: false
extra_css: [css/tables.css]
nav:
  - index.md
  - Tasks:
      - signals.md
      - audits.md
      - comparing.md
      - sb3.md
      - policies.md
      - jax.md
      - logs.md
      - off-policy.md
      - ranges.md
      - scaling.md
      - environments.md
  - How it works:
      - guarantees.md
      - episodes.md
      - methods.md
      - papers.md
      - benchmarks.md
  - Reference:
      - measures.md
      - cli.md
      - formats.md
      - api.md
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
validation:
  anchors: warn
