site_name: bregma
site_description: How far to trust an ensemble's predictions
use_directory_urls: false  # so that site/index.html works without a server

theme:
  name: readthedocs

nav:
  - index.md
  - Walk-throughs:
      - walkthroughs/abstain.md
      - walkthroughs/quantised.md
      - walkthroughs/pipeline.md
      - recipes.md
  - Deciding:
      - measures.md
      - models.md
      - pytorch.md
      - thresholds.md
      - plots.md
  - training.md
  - Understanding:
      - comparing.md
      - decomposition.md
      - families.md
      - approximation.md
      - papers.md
  - Data and hardware:
      - arrays.md
      - command-line.md
      - files.md
      - gpu.md
  - Inside:
      - accuracy.md
      - error-bounds.md
      - speed.md
      - architecture.md
  - glossary.md
  - reference.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
