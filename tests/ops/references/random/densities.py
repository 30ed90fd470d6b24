import numpy as np
from scipy import special, stats


def _of(distribution):
    def reference(sample, *rest):
        *parameters, is_log = rest
        law = distribution(*[x[..., None] for x in parameters])
        logarithm = (law.logpmf if hasattr(law, "logpmf") else law.logpdf)(sample.astype(float))
        return logarithm if is_log else np.exp(logarithm)

    return reference


random_pdf_uniform = _of(lambda low, high: stats.uniform(low, high - low))
random_pdf_normal = _of(stats.norm)
random_pdf_exponential = _of(lambda lam: stats.expon(0, 1 / lam))
random_pdf_gamma = _of(lambda alpha, beta: stats.gamma(alpha, 0, 1 / beta))
random_pdf_poisson = _of(stats.poisson)
random_pdf_negative_binomial = _of(stats.nbinom)
random_pdf_generalized_negative_binomial = _of(lambda mu, alpha: stats.nbinom(1 / alpha, 1 / (1 + mu * alpha)))


def random_pdf_dirichlet(sample, alpha, is_log):
    scale = special.gamma(alpha.sum(-1)) / special.gamma(alpha).prod(-1)
    density = scale[:, None] * (sample ** (alpha[:, None] - 1)).prod(-1)
    return np.log(density) if is_log else density
