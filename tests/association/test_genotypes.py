from dataclasses import replace

import numpy as np
import pytest
import torch
from bed_reader import to_bed
from torch.overrides import TorchFunctionMode

from omicweave.association import genotypes as genotypes_module
from omicweave.association.genotypes import StandardizedGenotypes
from omicweave.core.genotype_decoding import SUBJECTS_PER_TILE, decode_centered_genotypes
from omicweave.core.layer import MISSING_CALL, BedFile, Layer
from omicweave.simulate.association import simulate_genotypes
from omicweave.stats.ld import center_and_impute


@pytest.mark.parametrize("storage", ["c_order", "f_order", "dosages", "bed"])
def test_decoding_matches_layer_read(storage, tmp_path):
    rng, n = np.random.default_rng(0), 2 * SUBJECTS_PER_TILE + 3
    calls = rng.choice(np.int8([0, 1, 2, MISSING_CALL]), (n, 12), p=[0.5, 0.3, 0.1, 0.1])
    calls[:, 4] = MISSING_CALL
    to_bed(tmp_path / "calls.bed", calls)
    sources = {
        "c_order": calls,
        "f_order": np.asfortranarray(calls),
        "dosages": np.where(calls < 0, np.nan, calls * rng.random(calls.shape)).astype("f4"),
        "bed": BedFile(tmp_path / "calls.bed", calls.shape),
    }
    rows = np.where(rng.random(n) < 0.1, -1, rng.permutation(n))
    layer = replace(Layer.from_array(calls, "variant"), source=sources[storage], rows=rows)
    layer = layer.select_features(np.array([11, 0, 4, 7, 8]))
    expected = center_and_impute(layer.read(np.s_[1:]).astype(float)) * [-1, 1, -1, 1]
    layer = layer.swap_allele_counts(np.array([1, 3]))
    np.testing.assert_allclose(center_and_impute(layer.read(np.s_[1:])), expected, atol=1e-5)
    values, sums_of_squares = decode_centered_genotypes(layer, np.s_[1:])
    np.testing.assert_allclose(values.T, expected, atol=1e-5)
    np.testing.assert_allclose(sums_of_squares, np.sum(expected**2, axis=0), rtol=1e-5)


@pytest.mark.parametrize("cells_per_task", [80 * 20, genotypes_module.CELLS_PER_TASK])
@pytest.mark.parametrize("chunk", [7, None])
def test_products_match_dense_matrix(monkeypatch, cells_per_task, chunk):
    monkeypatch.setattr(genotypes_module, "CELLS_PER_TASK", cells_per_task)
    rng = np.random.default_rng(0)
    snps = simulate_genotypes(80, 50, rng)
    snps.source[rng.random(snps.source.shape) < 0.1] = MISSING_CALL
    snps.source[:, 9] = 2
    genes = Layer.from_array((rng.random((80, 6)) < 0.2).astype(np.int8), "variant")
    covariates, operand = rng.standard_normal((80, 2)), rng.standard_normal((80, 3))

    x = np.hstack([snps.read(), genes.read()]).astype(float)
    x = np.where(np.isnan(x), np.nanmean(x, axis=0), x)
    design = np.column_stack([np.ones(80), covariates])
    x -= design @ np.linalg.lstsq(design, x)[0]
    x /= np.where(np.arange(56) == 9, np.inf, x.std(axis=0))

    genotypes = StandardizedGenotypes([snps, genes], covariates, torch.device("cpu"), chunk)
    for _ in range(2):  # the first pass computes the scale, and the second reuses it
        np.testing.assert_allclose(genotypes.multiply_transposed(operand), x.T @ operand, atol=1e-3)
    indices = np.array([0, 9, 49, 50, 55])
    np.testing.assert_allclose(genotypes.read_columns(indices).values, x[:, indices], atol=1e-4)
    adjacent_indices = np.flatnonzero(np.diff(genotypes.adjacency_positions) == 1)
    assert adjacent_indices.tolist() == [*range(24), *range(25, 49)]


def test_products_use_single_device_transfer():
    matmul_devices, transfer_devices = [], []

    class DeviceRecorder(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ == "matmul":
                matmul_devices.append([factor.device.type for factor in args])
            if function.__name__ == "cpu":  # the meta device has no data to transfer
                transfer_devices.append(args[0].device.type)
                return torch.zeros(args[0].shape)
            return function(*args, **kwargs or {})

    layer = simulate_genotypes(30, 50, np.random.default_rng(0))
    genotypes = StandardizedGenotypes([layer], np.empty((30, 0)), torch.device("meta"), 20)
    with DeviceRecorder():
        assert genotypes.multiply_transposed(np.ones((30, 4))).shape == (50, 4)
    assert (matmul_devices, transfer_devices) == ([["meta", "meta"]] * 3, ["meta"])
