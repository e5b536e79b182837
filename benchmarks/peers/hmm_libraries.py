"""Each peer's Baum-Welch and Viterbi, as functions that start from the same parameters.

A peer returns ``fit``, which gives the transition matrix after a number of iterations, and
``decode``, which gives the paths. The data are converted, and code compiled, beforehand.
"""

import numpy as np

from peers.measure import one_thread_jax


def hmmlearn(kind, parameters, X, lengths):
    from hmmlearn import hmm

    def model(n_iter=1):
        options = {"n_iter": n_iter, "tol": -np.inf, "init_params": "", "implementation": "scaling"}
        n_states = len(parameters["startprob"])
        if kind == "Gaussian":
            result = hmm.GaussianHMM(n_states, covars_prior=0, **options)
        else:
            result = hmm.CategoricalHMM(n_states, **options)
        for name, values in parameters.items():
            setattr(result, f"{name}_", values.copy())
        return result

    ready = model()
    return lambda n_iter: model(n_iter).fit(X, lengths).transmat_, lambda: ready.predict(X, lengths)


def dynamax(kind, parameters, X, lengths):
    jax = one_thread_jax()
    from dynamax import hidden_markov_model as hmm

    values = {name: jax.numpy.asarray(array) for name, array in parameters.items()}
    chain = {"initial_probs": values["startprob"], "transition_matrix": values["transmat"]}
    flat = {"initial_probs_concentration": 1.0, "transition_matrix_concentration": 1.0}
    n_states = len(values["startprob"])
    if kind == "Gaussian":
        model = hmm.DiagonalGaussianHMM(n_states, X.shape[1], **flat)
        emissions = {
            "emission_means": values["means"],
            "emission_scale_diags": values["covars"] ** 0.5,
        }
    else:
        model = hmm.CategoricalHMM(n_states, 1, 4, emission_prior_concentration=1.0, **flat)
        emissions = {"emission_probs": values["emissionprob"][:, None]}
    start, properties = model.initialize(jax.random.key(0), **chain, **emissions)
    batch = jax.numpy.asarray(X.reshape(len(lengths), -1, X.shape[1]))
    state = model.initialize_m_step_state(start, properties)

    @jax.jit
    def step(current, batch):
        statistics, _ = jax.vmap(lambda rows: model.e_step(current, rows))(batch)
        return model.m_step(current, properties, statistics, state)[0]

    def fit(n_iter):
        current = start
        for _ in range(n_iter):
            current = step(current, batch)
        return np.asarray(jax.block_until_ready(current).transitions.transition_matrix)

    paths = jax.jit(jax.vmap(lambda rows: model.most_likely_states(start, rows)))
    fit(2), paths(batch).block_until_ready()
    return fit, lambda: np.asarray(paths(batch)).ravel()


def pylibhmm(kind, parameters, X, lengths):
    import pylibhmm as hmm

    gaussian = kind == "Gaussian"
    sequences = np.split(X if gaussian else X[:, 0].astype(float), np.cumsum(lengths)[:-1])
    trainer = hmm.MVBaumWelchTrainer if gaussian else hmm.BaumWelchTrainer
    decoder = hmm.MVViterbiCalculator if gaussian else hmm.ViterbiCalculator

    def model():
        n_states = len(parameters["startprob"])
        result = (hmm.HmmMV if gaussian else hmm.Hmm)(n_states)
        result.set_pi(parameters["startprob"])
        result.set_trans(parameters["transmat"])
        for k in range(n_states):
            if gaussian:
                emission = hmm.DiagonalGaussian(X.shape[1])
                emission.set_parameters(parameters["means"][k], parameters["covars"][k])
            else:
                emission = hmm.Discrete(4)
                for symbol, chance in enumerate(parameters["emissionprob"][k]):
                    emission.set_probability(symbol, chance)
            result.set_distribution(k, emission)
        return result

    def fit(n_iter):
        current = model()
        training = trainer(current, sequences)
        for _ in range(n_iter):
            training.train()
        return np.array(current.get_trans())

    def path(rows):
        # A calculator decodes as it is built, but only the scalar one hands that path over.
        calculator = decoder(ready, rows)
        return calculator.decode() if gaussian else calculator.get_state_sequence()

    ready = model()
    return fit, lambda: np.concatenate([path(rows) for rows in sequences])
