from sklearn.utils.estimator_checks import parametrize_with_checks

from rpdask import CompressiveFLD, KernelFLD, RandomFeatures, RandomProjection, SamplingSVC, Scaler


@parametrize_with_checks(
    [
        CompressiveFLD(),
        KernelFLD(),
        Scaler(),
        RandomFeatures(),
        RandomProjection(),
        SamplingSVC(),
        SamplingSVC(kernel="rbf"),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
