"""A linear-chain CRF that tags parts of speech, on one thread."""

import gzip
import os
from functools import cache
from pathlib import Path

import numpy as np

from bayescore.graphical import LinearChainCRF

from .sizes import size


def _generated(seed):
    """2,000 sentences from an HMM of 17 tags, with Zipf's words and endings that hint at tags."""
    language, generator = np.random.default_rng(0), np.random.default_rng(seed)
    steps = language.dirichlet(np.full(17, 0.3), 17).cumsum(axis=1)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    endings = ["".join(pair) for pair in language.choice(letters, (60, 2))]
    stems = ["".join(stem) for stem in language.choice(letters, (size(20_000, 500), 4))]
    for length in generator.geometric(1 / 12.5, size(2000, 30)):
        tag, sentence = 0, []
        for uniform in generator.random(length):
            tag = min(int(steps[tag].searchsorted(uniform)), 16)
            rank = int(generator.zipf(1.3)) % 2000
            like = tag if generator.random() < 0.9 else int(generator.integers(17))
            word = stems[(1200 * like + rank) % len(stems)] + endings[(3 * like + rank % 9) % 60]
            sentence.append((word.title() if like == 0 else word, f"T{tag}"))
        yield sentence


def _items(words):
    around = ["<s>", *map(str.lower, words), "</s>"]
    return [
        {
            "bias": 1.0,
            "word": around[i + 1],
            "two": word[-2:],
            "three": word[-3:],
            "before": around[i],
            "after": around[i + 2],
            "capital": word[0].isupper(),
        }
        for i, word in enumerate(words)
    ]


@cache
def tagged(part):
    """Feature dicts and tags of EWT's "dev" or "test" sentences, or of generated ones."""
    folder = os.environ.get("BAYESCORE_DATA")
    if folder and (path := Path(folder, f"ewt_{part}.tsv.gz")).exists():
        blocks = gzip.decompress(path.read_bytes()).decode().strip().split("\n\n")
        sentences = [[line.split("\t") for line in block.split("\n")] for block in blocks]
    else:
        sentences = list(_generated(1 + (part == "test")))
    X = [_items([word for word, _ in sentence]) for sentence in sentences]
    return X, [[tag for _, tag in sentence] for sentence in sentences]


class Tagging:
    params = ["l2", "elastic", "hinge", "weighted"]
    param_names = ["objective"]

    def setup(self, objective):
        options = {"l2": {"c2": 0.1}, "elastic": {"c1": 0.1, "c2": 0.1}, "hinge": {"loss": "hinge"}}
        options["weighted"] = options["l2"]
        self.train, self.test = tagged("dev"), tagged("test")
        if objective == "weighted":
            self.train += (np.random.default_rng(0).uniform(0.5, 1.5, len(self.train[0])),)
        self.model = LinearChainCRF(n_jobs=1, **options[objective]).fit(*self.train)

    def time_fit(self, objective):
        self.model.fit(*self.train)

    peakmem_fit = time_fit

    def time_predict(self, objective):
        self.model.predict(self.test[0])

    def track_accuracy(self, objective):
        return self.model.score(*self.test)


class DenseRows:
    """Twenty real features and eight labels, in sequences of a hundred rows."""

    def setup(self):
        generator, n_rows = np.random.default_rng(0), size(100_000, 300)
        self.y = generator.integers(8, size=n_rows // 5).repeat(5)
        self.X = generator.normal(0, 0.4, (8, 20))[self.y] + generator.normal(size=(n_rows, 20))

    def time_fit(self):
        LinearChainCRF(n_jobs=1).fit(self.X, self.y, lengths=np.full(len(self.y) // 100, 100))

    peakmem_fit = time_fit
