"""The methods for few large coefficients: `linear`, `likelihood` and `hits`.

Each gives a `Debiased` pilot fit, which `fit.SparseFit` presents as a `SparseEstimator`. Nothing outside this
package imports from it.
"""
