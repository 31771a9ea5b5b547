site_name: mcp-gym
site_description: Markov cost processes, and certified tail risk for any policy
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - signals.md
  - audits.md
  - comparing.md
  - policies.md
  - sb3.md
  - jax.md
  - guarantees.md
  - episodes.md
  - ranges.md
  - measures.md
  - environments.md
  - logs.md
  - off-policy.md
  - scaling.md
  - cli.md
  - formats.md
  - api.md
  - methods.md
  - papers.md
  - benchmarks.md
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
