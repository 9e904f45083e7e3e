"""What the estimates mean: slopes, contrasts, sentences, sensitivity and description."""
