"""`lw.check` on textbook models, against refits by brute force that use none of its reasoning.

    python benchmarks/real_verdicts.py           the table in docs/checking.md, after any disagreement
    python benchmarks/real_verdicts.py --read    every printout too

For each model and its focus, three things are asked of each verdict:

true     Its before and after are those of the two fits, with average slopes taken from differences of predictions.
mended   The remedy of a problem leaves no such problem, unless it says that more remain.
complete If it is no problem, neither does any obvious refit overturn the answer: each square and log, robust errors,
         a trend, and the fit without each of the rows of most pull.
"""

import argparse
import re
from collections import Counter
from contextlib import suppress

import numpy as np
from real_models import MODELS

import leastwise as lw

STEP = 1e-5


def own_terms(fit, focus):
    return [term for term in fit.terms if term == focus or re.search(rf"(?<![\w.]){re.escape(focus)}\b", term)]


def average_slope(fit, model, first):
    """Of the focus, on the scale of the `first` fit. None where that is not a plain average."""
    focus, terms, data = model.focus, own_terms(fit, model.focus), model.frame()
    logged = fit.formula.startswith("log(") and not first.formula.startswith("log(")
    if not logged and terms[0] in (*first.terms, f"diff({own_terms(first, focus)[0]})") and len(terms) == 1:
        return fit.coef[terms[0]]
    if focus not in data or any(":" in term for term in own_terms(first, focus)):
        return None
    residuals = fit.residuals()
    data = data[residuals.notna()].astype({focus: float})
    x = data[focus]
    if binary := set(x) == {0, 1}:
        low, high = 0.0, 1.0
    else:
        step = STEP * x.std() if focus in first.terms else STEP * x
        low, high = x - step, x + step

    def mean(value):
        predicted = fit.predict(data.assign(**{focus: value}))["fit"]
        return (np.exp(predicted + residuals.dropna()) if logged else predicted).mean()

    return (mean(high) - mean(low)) / (1 if binary else 2 * STEP * (x.std() if focus in first.terms else 1))


def is_true(finding, model, fit):
    """None if there is nothing to compare."""
    if (
        finding.change is None
        or finding.remedy is None
        or finding.change.variable not in own_terms(fit, model.focus)[:1]
    ):
        return None
    pairs = zip((finding.change.before, finding.change.after), (fit, finding.remedy.apply()), strict=True)
    slopes = [(told.estimate, average_slope(one, model, fit)) for told, one in pairs]
    return None if any(found is None for _, found in slopes) else all(np.isclose(*pair, rtol=1e-3) for pair in slopes)


def is_mended(finding):
    if finding.verdict != "problem" or finding.remedy is None or "remain" in finding.remedy.description:
        return None
    return lw.check(finding.remedy.apply())[finding.assumption].verdict != "problem"


def with_term(fit, term):
    left, bar, right = fit.formula.partition("|")
    return f"{left} + {term} {bar}{right}"


def overturning(assumption, model, fit):
    """The refits of this kind that plainly overturn the answer."""
    term, data, options = own_terms(fit, model.focus)[0], model.frame(), model.options
    before, width = fit.coef[term], fit.ci_high[term] - fit.ci_low[term]

    def moved(other):
        gap = abs(other.coef[term] - before)
        return gap > 2 * max(other.se[term], fit.se[term]) and gap > 0.1 * abs(before)

    def widened(other):
        return other.ci_high[term] - other.ci_low[term] > 1.2 * width

    if assumption == "linearity":
        for name in (name for name in fit.terms if name in data and name != term and data[name].nunique() > 2):
            for added in (f"{name}^2", f"log({name})") if data[name].min() > 0 else (f"{name}^2",):
                other = fit.refit(with_term(fit, added), vcov=None)
                if other.p.get(added, 1) < 0.001 and moved(other):
                    yield added
    elif assumption == "homoskedasticity" and fit.vcov == "iid":
        if lw.diagnostics.breusch_pagan(fit).p < 0.001 and widened(fit.with_vcov("HC2")):
            yield "robust errors"
    elif assumption == "autocorrelation" and "time" in options:
        if fit.vcov == "iid" and lw.diagnostics.breusch_godfrey(fit, 1).p < 0.001 and widened(fit.with_vcov()):
            yield "the default errors"
        with suppress(lw.LeastwiseError):
            other = fit.refit(with_term(fit, options["time"]), vcov=None)
            if other.p.get(options["time"], 1) < 0.001 and moved(other):
                yield "a trend"
    elif assumption == "influence":
        pulls = lw.diagnostics.influence(fit)[f"dfbetas[{term}]"].abs().fillna(0).to_numpy()
        yield from (f"without row {row}" for row in np.argsort(-pulls)[:5] if moved(fit.refit(exclude=[row])))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--read", action="store_true")
    read, verdicts, passed, asked = parser.parse_args().read, Counter(), Counter(), Counter()
    for model in MODELS:
        fit = lw.ols(model.formula, model.frame(), focus=model.focus, **model.options)
        checked = lw.check(fit)
        if read:
            print(f"== {model.data}\n{checked}\n")
        for assumption, finding in checked.items():
            verdicts[assumption, finding.verdict] += 1
            missed = [] if finding.verdict == "problem" else list(overturning(assumption, model, fit))
            results = {"true": is_true(finding, model, fit), "mended": is_mended(finding), "complete": not missed}
            for quality, result in results.items():
                asked[quality] += result is not None
                passed[quality] += bool(result)
                if result is not None and not result:
                    print(f"Not {quality}: {model.data}, {model.formula}, {assumption} {finding.verdict}", *missed)
    names = ("problem", "minor", "handled", "no evidence", "not testable")
    print(f"\n| Of {len(MODELS)} models | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
    for assumption in dict.fromkeys(assumption for assumption, _ in verdicts):
        print(f"| `{assumption}` | {' | '.join(str(verdicts[assumption, name] or '') for name in names)} |")
    print("\n" + "; ".join(f"{quality}: {passed[quality]} of {asked[quality]}" for quality in asked))


if __name__ == "__main__":
    main()
