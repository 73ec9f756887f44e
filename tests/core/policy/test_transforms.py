import numpy as np
import pytest

from evenscore.core.errors import InputError
from evenscore.core.policy.transforms import AsymmetricTransform, GlobalTransform, LocalTransform


def random_transforms(seed):
    random = np.random.default_rng(seed)
    focal_point, (first, second) = random.normal(), np.exp(random.uniform(np.log(0.311), 3, 2))
    return [
        GlobalTransform(0, focal_point, first),
        AsymmetricTransform(0, focal_point, first, second),
        LocalTransform(0, focal_point, first, second),
    ]


def test_each_side_is_divided_by_its_own_compression():
    values = np.array([1.0, 5.0, 9.0])
    assert GlobalTransform(0, 5, 2)(values).tolist() == [3, 5, 7]
    assert AsymmetricTransform(0, 5, 4, 0.5)(values).tolist() == [4, 5, 13]


def test_the_local_transform_is_global_nearby_and_nothing_far_away():
    near, far = 5 + np.array([-1e-3, 1e-3]), np.array([-1e200, -20, 30])
    local = LocalTransform(0, 5, 3, 1)
    np.testing.assert_allclose(local(near), GlobalTransform(0, 5, 3)(near), atol=1e-8)
    np.testing.assert_array_equal(local(far), far)


@pytest.mark.parametrize("seed", range(10))
def test_transforms_keep_order_the_focal_point_and_missing_values(seed):
    for transform in random_transforms(seed):
        assert (np.diff(transform(np.linspace(-50, 50, 10_001))) > 0).all()
        kept = np.array([transform.focal_point, np.nan])
        np.testing.assert_array_equal(transform(kept), kept)


def test_a_local_transform_that_would_reorder_values_is_refused():
    assert (np.diff(LocalTransform(0, 0, 0.3101, 1)(np.linspace(0, 4, 1000))) > 0).all()
    with pytest.raises(InputError, match=r"above 0\.31"):
        LocalTransform(0, 0, 0.3, 1)
