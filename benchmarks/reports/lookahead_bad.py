"""Choose the next experiment by the variance that it would remove from a Gaussian process."""

import gpytorch
import torch


class Surrogate(gpytorch.models.ExactGP):
    def __init__(self, inputs, targets):
        super().__init__(inputs, targets, gpytorch.likelihoods.GaussianLikelihood())
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def remaining_variance(model, candidate, probes):
    outcome = model(candidate).mean.detach()
    updated = model.get_fantasy_model(candidate, outcome)
    with gpytorch.settings.detach_test_caches(False):
        posterior = updated(probes)
    return posterior.variance.mean().item()


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    inputs, probes = torch.rand(100, 4), torch.rand(60, 4)
    model = Surrogate(inputs, torch.sin(5 * inputs).sum(1)).eval()
    best, best_score = None, float("inf")
    for _ in range(700):
        candidate = torch.rand(2, 4)
        score = remaining_variance(model, candidate, probes)
        if score < best_score:
            best, best_score = candidate, score
    print(best.tolist(), best_score)


if __name__ == "__main__":
    main()
