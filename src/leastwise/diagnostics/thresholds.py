"""Where the verdicts draw their lines. docs/checking.md gives the evidence for each."""

# The chance of any false alarm, shared by all the deciding tests through Holm's correction.
ALPHA = 0.05
# A classical test that rejects at this level shows a fault plainly, whatever its robust form says.
PLAIN = 0.001
# An estimate must move by this share of itself, and an interval must be too narrow by this share.
MATERIAL_CHANGE = 0.10
# A conclusion changes only if the end of the interval that passes zero moves by this many standard errors.
KNIFE_EDGE = 0.1
# A remedy that is more precise moves an estimate by chance too. The move must be this many times that.
BEYOND_CHANCE = 2.6
# Leaving out chosen rows, or weighing them anew, must move an estimate by this many standard errors.
CLEAR_MOVE = 2.0
# Where imputation moves a staggered estimate by this share, a gap of this many standard errors is evidence enough.
OVERTURNED, SUGGESTIVE = 0.5, 1.65
# One slope misdescribes a curve if the slopes of its two halves differ by this share of it.
MISDESCRIBED = 0.3
# A curve that explains this share of the residual variation is large.
MATERIAL_R2 = 0.01
# A robust standard error is noisy. When the variance or correlation behind a change is below these,
# the change must also exceed NOISE_MULTIPLE times that noise.
CLEAR_VARIATION, CLEAR_CORRELATION, NOISE_MULTIPLE = 0.2, 0.1, 4.0
# Series count as cointegrated if Engle and Granger's test rejects at this level.
COINTEGRATED = 0.01
NOTABLE_VIF, HIGH_VIF = 5.0, 10.0
# Intervals rely on normality with fewer residual degrees of freedom than this.
SMALL_SAMPLE_DF = 30
# A row is named if it moves an estimate by this many standard errors; an outlier needs less.
INFLUENTIAL_DFBETAS, OUTLIER_DFBETAS = 1.0, 0.25
