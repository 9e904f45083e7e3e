"""Where the verdicts draw their lines. docs/checking.md gives the evidence for each."""

# The chance of any false alarm, shared by all the deciding tests through Holm's correction.
ALPHA = 0.05
# The share of the residual variation that a curve must explain.
MATERIAL_R2 = 0.01
# The change in a standard error, or in an estimate when an instrument is left out.
MATERIAL_CHANGE = 0.10
# A robust standard error is noisy. When the variance or correlation behind a change is below these,
# the change must also exceed NOISE_MULTIPLE times that noise.
CLEAR_VARIATION, CLEAR_CORRELATION, NOISE_MULTIPLE = 0.2, 0.1, 4.0
# Beyond this autocorrelation the errors behave like a random walk.
NEAR_UNIT_ROOT = 0.9
# A time trend is tried once a regressor's autocorrelation reaches this.
TRENDING = 0.7
NOTABLE_VIF, HIGH_VIF = 5.0, 10.0
# Non-normality is material with fewer residual degrees of freedom than this, and a shape beyond either limit.
SMALL_SAMPLE_DF, MATERIAL_SKEWNESS, MATERIAL_KURTOSIS = 30, 1.0, 3.0
# A row is named if it moves an estimate by this many standard errors; an outlier needs less.
INFLUENTIAL_DFBETAS, OUTLIER_DFBETAS = 1.0, 0.25
# Leaving out the named rows must move an estimate by this many standard errors, or half as far if a conclusion changes.
MATERIAL_MOVE = 2.0
