"""The statistics and their p-values. Nothing here passes judgement."""
