# Zensical builds the site from this file.
site_name: colsel
theme:
  font: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            docstring_options: { warnings: false }
markdown_extensions: [tables, pymdownx.superfences]
nav:
  - index.md
  - Tutorials:
      - tutorials/protein.md
      - tutorials/table.md
      - tutorials/matrix.md
  - Guides:
      - nystrom.md
      - cx.md
      - purposes.md
      - samples.md
      - markov.md
      - macrostates.md
      - nonreversible.md
      - trajectories.md
      - kinetics.md
      - svd.md
      - maxvol.md
      - tensors.md
      - estimators.md
      - regression.md
      - spectral.md
      - scaling.md
      - files.md
      - command-line.md
  - Choosing a method:
      - selection.md
      - selectors.md
      - sketches.md
      - comparing.md
      - bestiary.md
  - Examples:
      - applications.md
      - low-rank-examples.md
  - migrating.md
  - performance.md
  - limits.md
  - mathematics.md
  - glossary.md
  - api.md
  - contributing.md
