import pytest
import torch
from tensors import draw_for_shape
from torch.testing import assert_close

from concrete_torch.errors import InputError
from concrete_torch.networks.architecture_search import (
    CandidatePool,
    decode_genomes,
    list_architectures,
    search_architecture,
)
from concrete_torch.optimizers import ALGORITHMS


def test_decoding_follows_the_on_off_genes():
    genomes = torch.tensor([[0.5, 0.1, 0.9, 0, 0.5, 1], [0.1, 0.4, 0.2, 0.9, 0.26, 0.9]])
    assert decode_genomes(genomes) == [(1, 16), (5,)]
    assert len(set(list_architectures())) == 4368


def test_no_architecture_trains_twice_and_exhaustive_search_has_the_lowest_fitness():
    X = draw_for_shape(45, 2)
    pool, trained = CandidatePool(X, X[:, 0].sin(), folds=3, epochs=5), []
    pool.batch_callbacks.append(trained.extend)
    results = [
        search_architecture(pool, name, 5, 4, layers=2, units=3)
        for name in [*ALGORITHMS, "exhaustive"]
    ]
    assert sorted(trained) == sorted(list_architectures(2, 3))
    assert results[-1].fitness == min(result.fitness for result in results)
    errors = results[0].networks.predict(X) - X[:, 0].sin()
    by_fold = [
        error[mask].square().mean().sqrt().item()
        for error, mask in zip(errors, pool.fold_masks, strict=True)
    ]
    assert results[0].fitness == pytest.approx(sum(by_fold) / 3)


def test_max_rows_samples_every_fold_and_the_best_architecture_trains_on_all_rows():
    X, folds = draw_for_shape(90, 2), torch.tensor([0] * 60 + [1] * 28 + [2] * 2)
    y = X[:, 0].sin()
    pool = CandidatePool(X, y, folds, epochs=4, max_rows=30)
    rows = pool.sample
    assert folds[rows.unique()].bincount().tolist() == [10, 10, 2]
    assert pool.compute_fitness([(2,)]) == CandidatePool(
        X[rows], y[rows], folds[rows], epochs=4
    ).compute_fitness([(2,)])
    unsampled = CandidatePool(X, y, folds, epochs=4)
    unsampled.compute_fitness([(2,)])
    assert_close(pool.train_on_all_rows((2,)).weights, unsampled.candidates[2,].networks.weights)


def test_a_timeout_ends_an_exhaustive_search_after_one_batch():
    X = draw_for_shape(12, 2)
    pool = CandidatePool(X, X[:, 0], folds=2, epochs=0)
    result = search_architecture(pool, "exhaustive", timeout=1e-9)
    assert list(result.visited) == list_architectures()[:128]
    with pytest.raises(InputError, match="timeout must be a positive"):
        search_architecture(pool, "exhaustive", timeout=-1)
