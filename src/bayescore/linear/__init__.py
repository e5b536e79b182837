"""Linear models, generalised linear models and relevance vector machines."""

from bayescore.linear._glm import BayesianGLM
from bayescore.linear._logistic import BayesianLogisticRegression
from bayescore.linear._regression import BayesianLinearRegression
from bayescore.linear._regression_conjugate import NormalInverseGamma
from bayescore.linear._rvm_classifier import RVMClassifier
from bayescore.linear._rvm_regressor import RVMRegressor

__all__ = [
    "BayesianGLM",
    "BayesianLinearRegression",
    "BayesianLogisticRegression",
    "NormalInverseGamma",
    "RVMClassifier",
    "RVMRegressor",
]
