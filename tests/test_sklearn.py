from sklearn.utils.estimator_checks import parametrize_with_checks

from matchad import MatchAD

EXCEPTIONS = {"check_classifiers_classes": "It uses -1 as a class, and -1 means unlabelled."}


@parametrize_with_checks(
    [MatchAD(settings={"rounds": 1, "steps": 1, "folds": 2})],
    expected_failed_checks=lambda _: EXCEPTIONS,
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)
