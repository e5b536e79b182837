"""Values as JSON with numbered arrays, and back, with no pickle. See docs/model-files.md."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import IO, Any

import numpy as np

from bayescore._core.config import __version__

# Files name a class by its key here, so a class may move. Nothing else is ever built.
CLASSES = {
    "Constant": "kernels",
    "Linear": "kernels",
    "Matern": "kernels",
    "Periodic": "kernels",
    "Polynomial": "kernels",
    "Precomputed": "kernels",
    "Product": "kernels",
    "RBF": "kernels",
    "RationalQuadratic": "kernels",
    "Spectrum": "kernels",
    "Sum": "kernels",
    "GaussianClassifier": "generative",
    "NaiveBayes": "generative",
    "GPRegressor": "gp",
    "SparseGPClassifier": "gp",
    "SparseGPRegressor": "gp",
    "Posterior": "gp._posterior",
    "RVMClassifier": "linear",
    "RVMRegressor": "linear",
    "GPClassifier": "gp",
    "SoftmaxPosterior": "gp._joint_softmax",
    "HyperparameterDraws": "gp._integration",
    "Rows": "_core.rows",
    "BayesianGLM": "linear",
    "BayesianLogisticRegression": "linear",
    "BayesianLinearRegression": "linear",
    "NormalInverseGamma": "linear",
    "RegressionDesign": "linear._regression_design",
    "RegressionPosterior": "linear._regression_posterior",
    "RegressionRows": "linear._regression_statistics",
    "RegressionScatter": "linear._regression_statistics",
    "DecisionClassifier": "decision",
    "Trace": "mcmc",
    "Evidence": "evidence",
    "BernoulliHMM": "hmm",
    "CategoricalHMM": "hmm",
    "GMMHMM": "hmm",
    "GaussianHMM": "hmm",
    "GaussianRegressionHMM": "hmm",
    "MultinomialHMM": "hmm",
    "OnlineFilter": "hmm",
    "PoissonHMM": "hmm",
    "PoissonRegressionHMM": "hmm",
    "BayesianGaussianMixture": "mixture",
    "BernoulliMixture": "mixture",
    "CategoricalMixture": "mixture",
    "DirichletProcessMixture": "mixture",
    "GaussianMixture": "mixture",
    "MixtureOfExperts": "mixture",
    "MultinomialMixture": "mixture",
    "PoissonMixture": "mixture",
    "BayesianNetwork": "graphical",
    "BayesianPCA": "latent",
    "FactorAnalysis": "latent",
    "ICA": "latent",
    "MixtureOfFactorAnalyzers": "latent",
    "PPCA": "latent",
    "FactorGraph": "graphical",
    "LinearGaussianSSM": "statespace",
    "OnlineKalmanFilter": "statespace",
    "StructuralSSM": "statespace",
    "GridMRF": "graphical",
    "BoltzmannMachine": "graphical",
    "GaussianRandomField": "graphical",
    "HarmonicClassifier": "graphical",
    "RestrictedBoltzmannMachine": "graphical",
    "LinearChainCRF": "graphical",
    "HarmonicPrior": "signal",
    "PeriodicDetection": "signal",
}
# Other spellings of attributes that files of format 1 may hold.
_GENERATIVE = {"covars_": "covariances_", "covars_prior": "covariances_prior"}
_SPELLINGS = {
    "GaussianClassifier": _GENERATIVE,
    "NaiveBayes": _GENERATIVE
    | {f"lambdas_{end}": f"rates_{end}" for end in ("", "prior", "weight")}
    | {"concentration": "probabilities_prior"},
}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class UnknownClass(ValueError):
    """A file names a class that this release lacks."""


def _class_named(name: str) -> Any:
    if name not in CLASSES:
        raise UnknownClass(f"it holds a {name!r}, which bayescore {__version__} does not have")
    return getattr(import_module(f"bayescore.{CLASSES[name]}"), name)


def is_ours(value: object) -> bool:
    name = type(value).__name__
    return name in CLASSES and type(value) is _class_named(name)


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """What JSON can hold of a value. Its arrays are appended to ``arrays``."""

    def each(items: Any) -> list[Any]:
        return [encode(item, arrays) for item in items]

    def fields(mapping: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(mapping, each(mapping.values()), strict=True))

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple | range):
        return {"tuple": each(value)}
    if isinstance(value, set | frozenset):
        return each(sorted(value))
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": fields(value)}
    if isinstance(value, dict) and all(isinstance(key, str | int | np.integer) for key in value):
        return {"pairs": each(map(list, value.items()))}
    if isinstance(value, np.random.Generator):
        return {"generator": encode(dict(value.bit_generator.state), arrays)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": encode(value.get_state(legacy=False), arrays)}
    if is_ours(value):
        return {"class": type(value).__name__, "attributes": fields(vars(value))}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype == object:
            return {"objects": each(array.tolist())}
        arrays.append(array)
        return {"array": len(arrays) - 1}
    raise TypeError(f"A model file cannot hold a {type(value).__name__}; pickle can.")


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"it holds an unknown random generator, {state['bit_generator']!r}")
    # NumPy indexes its buffers by these, unchecked.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("it holds a random generator in an impossible state")
    generator = getattr(np.random, state["bit_generator"])()
    generator.state = state
    return generator


def _respelled(name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    if name == "DirichletProcessMixture" and "n_kept" in attributes:
        attributes["n_averaged"] = attributes.pop("n_kept") * attributes["n_chains"]
    spellings = _SPELLINGS.get(name, {})
    return {spellings.get(key, key): value for key, value in attributes.items()}


def decode(node: Any, read_array: Callable[[int], np.ndarray]) -> Any:
    """The value that :func:`encode` described. No constructor or hook of a class is called."""
    match node:
        case None | bool() | int() | float() | str():
            return node
        case list():
            return [decode(item, read_array) for item in node]
        case {"float": str(text)}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(decode(items, read_array))
        case {"dict": dict(fields)}:
            return {key: decode(item, read_array) for key, item in fields.items()}
        case {"pairs": list(pairs)}:
            return dict(decode(pairs, read_array))
        case {"objects": list(items)}:
            return np.array(decode(items, read_array), dtype=object)
        case {"array": int(number)}:
            return read_array(number)
        case {"generator": state}:
            return np.random.Generator(_bit_generator(decode(state, read_array)))
        case {"random_state": state}:
            state = decode(state, read_array)
            legacy = np.random.RandomState(_bit_generator(state))
            legacy.set_state(state)
            return legacy
        case {"class": str(name), "attributes": dict(fields)}:
            instance = object.__new__(_class_named(name))
            vars(instance).update(_respelled(name, decode({"dict": fields}, read_array)))
            return instance
    raise ValueError("its manifest has an entry of no known kind")


def write_npy(stream: IO[bytes], array: np.ndarray) -> None:
    np.lib.format.write_array(stream, array, version=(1, 0), allow_pickle=False)


def read_npy(stream: IO[bytes], end: int, name: str, *, last: bool = False) -> np.ndarray:
    """The next ``.npy`` array. It gets memory only if it fits by ``end``, exactly if ``last``."""
    start = stream.tell()
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    size, room = math.prod(shape) * max(dtype.itemsize, 1), end - stream.tell()
    if not (room if last else 0) <= size <= room:
        raise ValueError(f"{name} is not the size that its header states")
    stream.seek(start)
    return np.lib.format.read_array(stream, allow_pickle=False)
