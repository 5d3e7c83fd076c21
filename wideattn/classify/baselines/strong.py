"""TF-IDF of words and characters, with a linear SVM tuned on validation. It is hard to beat."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.svm import LinearSVC

from wideattn.baselines.base import Labels
from wideattn.classify.baselines.base import Bag, Terms, TextBaseline, Texts, coefficients, of_words
from wideattn.classify.baselines.linear import joined
from wideattn.data.tokens.tokenisers import WORD
from wideattn.results.statistics import STRONG

_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)  # the SVM's C
# These keep it within about 2 GB, whatever the data.
_MOST_FEATURES, _MOST_WEIGHTS, _MOST_CHARACTERS = 200_000, 10**7, 3 * 10**7
_TEXTS_AT_A_TIME = 2000


class Strong(TextBaseline):
    name = STRONG

    def fit(self) -> None:
        data, (texts, labels) = self.data, self.training_sample(_MOST_CHARACTERS)
        every = [text for example in texts for text in example]
        blocks = 2 if data.texts_an_example == 1 else 8  # a pair's features are also compared
        most = min(_MOST_FEATURES, _MOST_WEIGHTS // (blocks * len(data.labels)))
        options = {"max_features": most, "dtype": np.float32}
        self._words = CountVectorizer(
            tokenizer=_words_of, token_pattern=None, ngram_range=(1, 2), **options
        ).fit(every)
        self._characters = CountVectorizer(analyzer="char_wb", ngram_range=(2, 5), **options)
        self._characters.fit(sorted({word for text in every for word in text.split()}))
        self._weighings = [TfidfTransformer(sublinear_tf=True).fit(x) for x in self._counts(every)]

        train, held_out = self._features(texts), self._features(list(data.texts(data.validation)))
        # Its verdict on a text hardly moves below this tolerance.
        models = (LinearSVC(C=penalty, tol=1e-2, random_state=0) for penalty in _PENALTIES)
        self._model = self.tuned(models, train, labels, held_out)
        # In the order in which a sparse row reads them, or every call would copy them.
        self._model.coef_ = np.asfortranarray(self._model.coef_, np.float32)

    def classify(self, texts: Texts) -> Labels:
        starts = range(0, len(texts), _TEXTS_AT_A_TIME)
        parts = (self._features(texts[start : start + _TEXTS_AT_A_TIME]) for start in starts)
        return np.concatenate([self._model.predict(part) for part in parts])

    def size(self) -> dict[str, Any]:
        terms = [*self._words.vocabulary_, *self._characters.vocabulary_]
        size = self._model.coef_.nbytes + sum(len(term.encode()) + 4 for term in terms)
        return {
            "parameters": int(self._model.coef_.size),
            "size_mb": round(size / 1e6, 3),
            "C": self._model.C,
        }

    def as_model(self) -> Bag:
        words, characters = (
            c.get_feature_names_out().tolist() for c in (self._words, self._characters)
        )
        word_idf, character_idf = (weighing.idf_.tolist() for weighing in self._weighings)
        first, tokeniser = of_words(words, word_idf, sizes=[1, 2], sublinear=True)
        second = Terms("characters", [2, 3, 4, 5], characters, character_idf, sublinear=True)
        return Bag([first, second], *coefficients(self._model, len(self.data.labels)), tokeniser)

    def _features(self, texts: Texts) -> sparse.csr_matrix:
        sides = []
        for side in zip(*texts, strict=True):
            pairs = zip(self._weighings, self._counts(side), strict=True)
            sides.append(sparse.hstack([one.transform(x, copy=False) for one, x in pairs], "csr"))
        return joined(sides)

    def _counts(self, texts: Sequence[str]) -> list[sparse.csr_matrix]:
        if len(texts) == 1:
            return [self._words.transform(texts), self._characters.transform(texts)]
        # Character n-grams stay within a word, so each distinct word is cut up only once.
        words = CountVectorizer(analyzer=lambda text: text.split() or [""], dtype=np.float32)
        by_word = words.fit_transform(texts)
        characters = by_word @ self._characters.transform(words.get_feature_names_out())
        return [self._words.transform(texts), characters]


def _words_of(text: str) -> list[str]:
    return WORD.findall(text) or [""]
