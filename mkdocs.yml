site_name: affinfer
theme: readthedocs
nav:
  - index.md
  - Tutorials:
      - Genetics: tutorial-genetics.md
      - Econometrics: tutorial-econometrics.md
      - Trials: tutorial-trials.md
  - Guides:
      - results.md
      - guide.md
      - command-line.md
      - choosing.md
      - coming-from.md
      - cluster.md
      - experiments.md
  - Methods:
      - The core: methods.md
      - Panels, counts and inequalities: methods-regression.md
      - Sparse: methods-sparse.md
      - Dense and logistic: methods-dense.md
      - Genetics: methods-genetics.md
  - Reference:
      - genetic-formats.md
      - constraints-file.md
      - api.md
      - benchmarks.md
      - code-map.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warnings: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
validation:
  anchors: warn
