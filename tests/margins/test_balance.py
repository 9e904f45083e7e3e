"""`balance` against means and regressions made by hand."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import leastwise as lw


def experiment(schools=40, arms=("control", "treated"), seed=0):
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(schools), 8)
    arm = np.array(arms)[school % len(arms)]
    age, score = rng.normal(size=(2, schools))[:, school] + rng.normal(size=(2, len(school)))
    score[rng.random(len(school)) < np.where(arm == "treated", 0.4, 0.05)] = np.nan
    columns = {"school": school, "block": school // 10, "arm": arm, "age": age, "score": score}
    return pd.DataFrame(columns | {"home": rng.choice(["city", "farm", "town"], len(school))})


def test_means_standardised_differences_and_welchs_error():
    data = experiment()
    found = lw.balance(data, ["age", "home"], by="arm").variables.set_index(["variable", "arm"])
    control, treated = (data.age[data.arm == arm] for arm in ("control", "treated"))
    own, gap = found.loc["age", "treated"], treated.mean() - control.mean()
    assert (own["mean"], own.sd, own["count"]) == pytest.approx((treated.mean(), treated.std(), 160))
    assert own.std_difference == pytest.approx(gap / np.sqrt((control.var() + treated.var()) / 2))
    assert own.p_value == pytest.approx(stats.ttest_ind(treated, control, equal_var=False).pvalue, rel=1e-3)
    assert found.loc["home: farm", "control"]["mean"] == pytest.approx(
        (data.home[data.arm == "control"] == "farm").mean()
    )


def test_clusters_and_blocks_enter_the_tests():
    data = experiment()
    found = lw.balance(data, ["age", "home"], by="arm", cluster="school", blocks="block")
    assert found.variables.p_value[1] == pytest.approx(
        lw.ols("age ~ arm | block", data, cluster="school").p["arm[T.treated]"]
    )
    joint = lw.ols("I(arm == 'treated') ~ age + home | block", data, cluster="school").f
    assert (found.joint.statistic, found.joint.p) == pytest.approx((joint.statistic, joint.p))


def test_blocks_with_other_shares_treated_are_no_imbalance():
    rng = np.random.default_rng(0)
    block = np.repeat([0, 1], 500)
    data = {"block": block, "arm": 1 * (rng.random(1000) < 0.2 + 0.6 * block), "age": 3 * block + rng.normal(size=1000)}
    assert lw.balance(data, "age", by="arm").joint.p < 1e-9
    assert lw.balance(data, "age", by="arm", blocks="block").joint.p > 0.05


def test_attrition_by_arm():
    data = experiment()
    expected = data.score.isna().groupby(data.arm).mean()
    for found in (lw.balance(data, "age", by="arm", outcome="score"), lw.balance(data, ["age", "score"], by="arm")):
        assert found.attrition["mean"].tolist() == pytest.approx(expected.tolist())
        assert found.attrition.p_value[1] < 1e-6
        assert "Lacks" in str(found)
    assert "Lacks" not in str(lw.balance(data, "age", by="arm"))


def test_the_joint_test_keeps_its_size_with_clusters():
    found = (lw.balance(experiment(seed=seed), ["age", "score"], by="arm", cluster="school") for seed in range(100))
    assert 0 < sum(one.joint.p < 0.05 for one in found) <= 9


def test_several_arms_files_and_tables(tmp_path):
    data = experiment(42, ("cash", "none", "treated"))
    data.to_csv(tmp_path / "rows.csv", index=False)
    found, streamed = (
        lw.balance(own, ["age", "home"], by="arm", control="none") for own in (data, tmp_path / "rows.csv")
    )
    assert found.arms == ("none", "cash", "treated")
    assert str(found) == str(streamed)
    pairs = (lw.balance(data[data.arm != arm], ["age", "home"], by="arm").joint.p for arm in ("cash", "treated"))
    assert found.joint.p == pytest.approx(min(1, 2 * min(pairs)))
    table = lw.table(found, labels={"home": "Lives in"})
    assert "Lives in: farm" in table.to_markdown()
    assert "Joint test" in table.to_latex()
    assert len(json.loads(json.dumps(found.to_dict(), allow_nan=False))["variables"]) == 12
    for suffix in ("docx", "xlsx", "csv", "json", "html"):
        table.save(tmp_path / f"balance.{suffix}")
        assert (tmp_path / f"balance.{suffix}").stat().st_size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "age"}, "only as by="),
        ({"by": "school"}, "2 to 20 arms"),
        ({"by": "arm", "control": "contrl"}, "Did you mean 'control'"),
        ({"by": "arm", "blocks": "blocks"}, "no column 'blocks'"),
        ({"by": "arm", "cluster": "schol"}, "no column 'schol'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.balance(experiment(), "age", **options)


def test_missing_marks_the_rows_without_a_value():
    data = experiment()
    assert lw.ols("age ~ 1", data, where="!missing(score)").nobs == data.score.notna().sum()
    fit = lw.ols("age ~ missing(score)", data)
    gap = data.age.groupby(data.score.isna()).mean().diff().iloc[1]
    assert lw.explain(fit)["missing(score)"].estimate == pytest.approx(gap)
