import numpy as np

from vidmod.detect.networks.video_encoder import FRAME_COUNT, TUBE_COUNT, pool_tokens
from vidmod.training.cascade.heads import PCA_SIZE, VIDEO_BLOCKS, fit_pca_basis


def test_scene_offset_changes_only_the_mean_of_the_video_features():
    rng, weights = np.random.default_rng(0), np.full(TUBE_COUNT, 1 / TUBE_COUNT)
    actions = rng.normal(size=(3, TUBE_COUNT * FRAME_COUNT // 2, 1024))
    actions[..., 7] *= 10
    scenes = rng.normal(0, 20, (3, 1, 1024))
    basis = fit_pca_basis(actions + scenes)
    assert basis.shape == (1024, PCA_SIZE) and abs(basis[:, 0]).argmax() == 7

    reference, other_scene, other_action = (
        pool_tokens(actions[action] + scenes[scene], weights, basis)
        for action, scene in ((0, 0), (0, 1), (1, 0))
    )
    assert len(reference) == sum(count for count, _ in VIDEO_BLOCKS)
    np.testing.assert_allclose(reference[1024:], other_scene[1024:], atol=1e-4)
    assert not np.allclose(reference[:1024], other_scene[:1024], atol=1)
    assert not np.allclose(reference[2048:], other_action[2048:], atol=0.1)
