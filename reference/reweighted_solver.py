"""Reference solver of MA-CBxDP by iteratively reweighted least squares on blocks of SNPs.

It serves as a test oracle and a benchmark peer. It uses the linear prediction loss, no sample
weights, and the unit-variance constraints of the publication.
"""

import numpy as np
from scipy.linalg import eigvalsh, solve

SNP_BLOCK_SIZE = 200
MAX_ITERATIONS = 100
INTERACTION_GRADIENT_STEPS = 10
EPSILON = 1e-12


def compute_irls_weights(squared_norms):
    return 1 / (2 * np.sqrt(squared_norms + EPSILON))


class ReweightedSolver:
    """A solver for standardized genotypes `x`, exposures `e`, phenotypes `ys` and outcome `z`.

    `u`, `q` and `vs` are the canonical weights of variants, GxE pairs and phenotype blocks. `l_q`
    and `l_v` are the L1 penalties of `q` and `vs`; `a` is half the prediction loss weight.
    """

    def __init__(self, x, e, ys, z, group=1, fused=0.1, l1=0.1, l_v=0.1, l_q=1, prediction=0.2):
        self.x, self.e, self.ys, self.z = x, e, ys, z[:, None]
        self.group, self.fused, self.l1, self.l_v, self.l_q = group, fused, l1, l_v, l_q
        self.a = a = prediction / 2
        n, p = x.shape
        self.blocks = [
            slice(start, start + SNP_BLOCK_SIZE) for start in range(0, p, SNP_BLOCK_SIZE)
        ]
        self.x_grams = [(1 + a) * x[:, block].T @ x[:, block] / n for block in self.blocks]
        self.y_grams = [(1 + a) * y.T @ y / n for y in ys]
        max_eigenvalue = eigvalsh((x @ x.T) * (e @ e.T), subset_by_index=[n - 1, n - 1])[0]
        self.lipschitz = 2 * len(ys) * (1 + a) * max_eigenvalue / n
        self.u = np.ones((p, len(ys)), x.dtype) / x.sum(axis=1).std()
        self.vs = [np.ones(y.shape[1]) / y.sum(axis=1).std() for y in ys]
        self.q = np.zeros((p, e.shape[1]), x.dtype)

    def compute_variates(self, x, e, ys):
        """Return the genetic main-effect (s), interaction (g) and phenotype (y) variates."""
        g = np.sum(x @ self.q * e, axis=1, keepdims=True)
        y = np.column_stack([y @ v for y, v in zip(ys, self.vs, strict=True)])
        return x @ self.u, g - g.mean(), y

    def run(self, max_iterations=MAX_ITERATIONS):
        """Iterate until convergence or `max_iterations`; return the number of iterations."""
        for iteration in range(1, max_iterations + 1):
            previous = [self.u.copy(), self.q, *self.vs]
            s, g, y = self.compute_variates(self.x, self.e, self.ys)
            s = self._update_u(s, g, y)
            g = self._update_q(s, g, y)
            self._update_v(s + g)
            pairs = zip(previous, [self.u, self.q, *self.vs], strict=True)
            if max(np.abs(new - old).max() for old, new in pairs) <= 1e-5:
                return iteration
        return max_iterations

    def _update_u(self, s, g, y):
        row_norms_squared = np.sum(self.u**2, axis=1)
        fused_weights = np.pad(
            compute_irls_weights(row_norms_squared[:-1] + row_norms_squared[1:]), 1
        )
        row_weights = self.fused * (fused_weights[:-1] + fused_weights[1:])
        row_weights = row_weights + self.group * compute_irls_weights(row_norms_squared)
        diagonals = row_weights[:, None] + self.l1 * compute_irls_weights(self.u**2)
        target = y - g + self.a * (self.z - g - y)
        for block, gram in zip(self.blocks, self.x_grams, strict=True):
            x = self.x[:, block]
            s = s - x @ self.u[block]
            rhs = x.T @ (target - (1 + self.a) * s).astype(x.dtype) / len(x)
            for f in range(len(self.ys)):
                self.u[block, f] = np.linalg.solve(gram + np.diag(diagonals[block, f]), rhs[:, f])
            s += x @ self.u[block]
        self.u /= s.std(axis=0)
        return s / s.std(axis=0)

    def _update_q(self, s, g, y):
        for _ in range(INTERACTION_GRADIENT_STEPS):
            residuals = np.sum(s + g - y + self.a * (s + g + y - self.z), axis=1, keepdims=True)
            gradient = self.x.T @ ((residuals - residuals.mean()) * self.e).astype(self.x.dtype)
            q = self.q - 2 * gradient / (len(g) * self.lipschitz)
            self.q = np.sign(q) * np.maximum(np.abs(q) - self.l_q / self.lipschitz, 0)
            g = np.sum(self.x @ self.q * self.e, axis=1, keepdims=True)
            g -= g.mean()
        return g

    def _update_v(self, genetic):
        target = genetic + self.a * (self.z - genetic)
        for f, (y, gram) in enumerate(zip(self.ys, self.y_grams, strict=True)):
            diagonal = np.diag(self.l_v * compute_irls_weights(self.vs[f] ** 2))
            v = solve(gram + diagonal, y.T @ target[:, f] / len(y), assume_a="pos")
            self.vs[f] = v / (y @ v).std()
