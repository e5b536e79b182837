"""The estimators that ``bayescore fit`` knows, by name. Listing them imports none."""

from importlib import import_module
from typing import Any, NamedTuple


class Entry(NamedTuple):
    path: str
    summary: str

    @property
    def estimator(self) -> Any:
        package, name = self.path.split(".")
        return getattr(import_module(f"bayescore.{package}"), name)


GROUPS = {
    "regression": {
        "gp": Entry("gp.GPRegressor", "exact Gaussian process, up to about 10,000 rows"),
        "sparse-gp": Entry("gp.SparseGPRegressor", "sparse Gaussian process, for large tables"),
        "linear": Entry("linear.BayesianLinearRegression", "linear regression"),
        "glm": Entry("linear.BayesianGLM", "generalised linear model, as for counts"),
        "rvm": Entry("linear.RVMRegressor", "relevance vector machine"),
        "experts": Entry("mixture.MixtureOfExperts", "mixture of linear experts"),
    },
    "classification": {
        "gp-classifier": Entry("gp.GPClassifier", "exact Gaussian process"),
        "sparse-gp-classifier": Entry("gp.SparseGPClassifier", "sparse Gaussian process"),
        "logistic": Entry("linear.BayesianLogisticRegression", "logistic or softmax regression"),
        "rvm-classifier": Entry("linear.RVMClassifier", "relevance vector machine"),
        "gaussian-classifier": Entry("generative.GaussianClassifier", "a Gaussian for each class"),
        "naive-bayes": Entry("generative.NaiveBayes", "independent columns in each class"),
        "harmonic-classifier": Entry("graphical.HarmonicClassifier", "labels spread on a graph"),
    },
    "mixtures": {
        "gaussian-mixture": Entry("mixture.GaussianMixture", "Gaussian clusters"),
        "bayesian-gaussian-mixture": Entry(
            "mixture.BayesianGaussianMixture", "Gaussian clusters, by variational Bayes"
        ),
        "dirichlet-process": Entry(
            "mixture.DirichletProcessMixture", "an unknown number of Gaussian clusters"
        ),
        "bernoulli-mixture": Entry("mixture.BernoulliMixture", "clusters of 0s and 1s"),
        "categorical-mixture": Entry("mixture.CategoricalMixture", "latent classes of categories"),
        "multinomial-mixture": Entry("mixture.MultinomialMixture", "clusters of shared-out counts"),
        "poisson-mixture": Entry("mixture.PoissonMixture", "clusters of independent counts"),
    },
    "latent variables and networks": {
        "ppca": Entry("latent.PPCA", "probabilistic principal components"),
        "bayesian-pca": Entry("latent.BayesianPCA", "principal components that learn their number"),
        "factor-analysis": Entry("latent.FactorAnalysis", "factors, and a noise for each column"),
        "factor-mixture": Entry("latent.MixtureOfFactorAnalyzers", "mixture of factor analysers"),
        "ica": Entry("latent.ICA", "independent components"),
        "bayesian-network": Entry("graphical.BayesianNetwork", "tables of a discrete network"),
        "boltzmann": Entry("graphical.BoltzmannMachine", "fully visible Boltzmann machine"),
        "rbm": Entry("graphical.RestrictedBoltzmannMachine", "restricted Boltzmann machine"),
    },
    "sequences": {
        "gaussian-hmm": Entry("hmm.GaussianHMM", "hidden Markov model of real numbers"),
        "gmm-hmm": Entry("hmm.GMMHMM", "HMM with a Gaussian mixture in each state"),
        "categorical-hmm": Entry("hmm.CategoricalHMM", "HMM of symbols, from a table or FASTA"),
        "bernoulli-hmm": Entry("hmm.BernoulliHMM", "HMM of 0s and 1s"),
        "multinomial-hmm": Entry("hmm.MultinomialHMM", "HMM of shared-out counts"),
        "poisson-hmm": Entry("hmm.PoissonHMM", "HMM of independent counts"),
        "gaussian-regression-hmm": Entry(
            "hmm.GaussianRegressionHMM", "switching regression or autoregression"
        ),
        "poisson-regression-hmm": Entry("hmm.PoissonRegressionHMM", "switching Poisson regression"),
        "linear-ssm": Entry("statespace.LinearGaussianSSM", "linear Gaussian state-space model"),
        "structural-ssm": Entry("statespace.StructuralSSM", "trend, seasons and regression"),
        "crf": Entry("graphical.LinearChainCRF", "conditional random field that labels rows"),
    },
}
MODELS = {name: entry for group in GROUPS.values() for name, entry in group.items()}


def command_name(model: object) -> str | None:
    names = (name for name, entry in MODELS.items() if entry.path.endswith(f".{kind(model)}"))
    return next(names, None)


def kind(model: object) -> str:
    return type(model).__name__


def listing() -> str:
    width = max(map(len, MODELS))
    return "\n\n".join(
        "\n".join([f"{title}:", *(f"  {n:{width}}  {each.summary}" for n, each in group.items())])
        for title, group in GROUPS.items()
    )
