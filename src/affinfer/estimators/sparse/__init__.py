"""The methods for few large coefficients: `linear`, `likelihood` and `hits`.

Each gives a `Debiased` pilot fit, which `fit.SparseFit` presents as a `SparseEstimator`. Nothing outside this
package imports from it. These words are used throughout:

- A column is *unpenalised* if the pilot fits it by least squares, because the user asked or because it was selected.
- The weights w of an estimate *balance* column j if xⱼᵀw = ηⱼ, so that its coefficient adds no bias. They balance
  every unpenalised column. On the others, |xⱼᵀw − ηⱼ| is kept within a *slack*.
- The *threshold* τ is the |t| that a column needs to be selected.

Figures beside a constant come from `benchmarks/constants_sparse.py`, which also defines the designs in quotes.
"""
