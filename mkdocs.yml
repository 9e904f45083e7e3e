site_name: leastwise
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - tutorial.md
  - Fitting:
      - formulas.md
      - standard-errors.md
      - remedies.md
      - panels.md
  - Assumptions:
      - checking.md
      - assumptions/linearity.md
      - assumptions/exogeneity.md
      - assumptions/homoskedasticity.md
      - assumptions/autocorrelation.md
      - assumptions/multicollinearity.md
      - assumptions/normality.md
      - assumptions/influence.md
  - Conclusions:
      - interpretation.md
      - specification.md
      - tables.md
      - reports.md
  - Data:
      - files.md
      - large-data.md
  - Reference:
      - command-line.md
      - api.md
      - migrating.md
      - performance.md
      - architecture.md
