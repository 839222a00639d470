import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from matchad import InputError, MatchAD, kappa_scorer

BRIEF = {"rounds": 1, "steps": 1, "folds": 2}

EXCEPTIONS = {"check_classifiers_classes": "It uses -1 as a class, and -1 means unlabelled."}


@parametrize_with_checks(
    [MatchAD(settings=BRIEF)],
    expected_failed_checks=lambda _: EXCEPTIONS,
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["y", "groups", "sites"])
def test_the_same_index_in_another_order_is_refused(staged, name):
    x, y = staged(60)
    columns = {"y": pd.Series(y), "groups": pd.Series(x.index), "sites": pd.Series(x.index % 2)}
    columns[name] = columns[name].sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=rf"{name}\.loc\[X\.index\]"):
        MatchAD(settings=BRIEF).fit(x, **columns)


def test_an_unrelated_index_goes_by_position_and_scoring_checks_too(staged):
    x, y = staged(60)
    model = MatchAD(settings=BRIEF).fit(x.set_axis(x.index + 1000), pd.Series(y))
    with pytest.raises(InputError, match="different orders"):
        model.score(x, pd.Series(y)[::-1])


def test_groups_reach_fit_under_metadata_routing(staged):
    x, y = staged(120)
    groups = np.arange(120) // 8
    with config_context(enable_metadata_routing=True):
        result = cross_validate(
            MatchAD(settings=BRIEF),
            x,
            y,
            params={"groups": groups},
            cv=GroupKFold(3),
            scoring=kappa_scorer,
            return_estimator=True,
        )
    # With ten subjects in each fit, where there are eighty rows.
    assert not any(model.model_.shareable for model in result["estimator"])


@pytest.mark.parametrize("blank", [-1, np.nan])
def test_the_scorer_skips_unlabelled_rows(staged, blank):
    x, y = staged(200)
    tree = DecisionTreeClassifier(max_depth=2).fit(x, y)
    expected = cohen_kappa_score(y[:80], tree.predict(x[:80]))
    assert kappa_scorer(tree, x, np.where(x.index < 80, y, blank)) == pytest.approx(expected)
