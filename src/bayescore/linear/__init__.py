"""Linear models, generalised linear models and relevance vector machines."""

from bayescore.linear._glm import BayesianGLM
from bayescore.linear._logistic import BayesianLogisticRegression

__all__ = ["BayesianGLM", "BayesianLogisticRegression"]
