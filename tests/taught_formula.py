"""The part of docs/keel-rule.md on answers, written out plainly, for a scene with all four classes."""

import numpy as np
from keel_formula import SHARE_OF_VOTES, ByTheFormula, K, effective, logit, of, sigmoid, softmax, unit

from sealegs import Embeddings

FEW = np.array([2, 0.25, 0.8, 0.6, 0.27, 0.28, 1.5, 12, 0.5, 10, 1.5, 2.4, 0.28, 7, 65])
MANY = np.array([0.45, 0.1, 0.45, 0.08, 0.02, 0.45, 0.6, 16, 1.7, 5.5, 0.8, 1.4, 3, 1.2, 20])


class TaughtByTheFormula(ByTheFormula):
    def __init__(self, keel, memory, rows, labels):
        super().__init__(keel, memory)
        self.rows, self.y, self.s, self.w = rows, np.eye(K)[labels], self.scores(self.x), self.weights(self.x)
        self.unlabelled = keel.clone().fit_predict(Embeddings(memory)).probabilities
        way = len(rows) / K / (len(rows) / K + 12)
        self.constants = FEW ** (1 - way) * MANY**way

    def rounds(self, *given, shaped=False):
        score, bias = super().rounds(*given, shaped=shaped)
        self.bias = bias if shaped else getattr(self, "bias", None)
        return score, bias

    def fit(self):
        (a1, a2, a3, a4, ridge), own, named = self.constants[:5], unit(self.f), self.h - self.h.mean(axis=0)
        spread, squares = own, (named**2).sum(axis=1, keepdims=True)
        for _ in range(4):
            spread = 0.3 * own + 0.7 * self.w @ spread
        looks = own, unit(self.w @ spread + 0.05 * own), named / np.sqrt(squares + 0.1 * squares.mean())
        o, r, m = (each @ each[self.rows].T for each in looks)
        kernel = np.exp(a1 * (o - 1) + a2 * (r - 1) + a3 * (m - 1)) + a4 * r + 0.1
        inverse = np.linalg.inv(kernel[self.rows] + ridge * np.eye(len(self.rows)))
        y, p = self.y - 1 / K, softmax(0.55 * self.s[self.rows]) - 1 / K
        trust = np.clip((np.trace(p.T @ inverse @ y) + 0.6) / (np.trace(p.T @ inverse @ p) + 5), 0.003, 1)
        return trust, kernel @ inverse @ (y - trust * p)

    def verdict(self):
        b1, b2, b3, beta, u, c, g, last_g, omega, nu = self.constants[5:]
        trust, fit = self.fit()
        scores = start = np.sqrt(trust) * (b1 * self.s + b2 * (self.h - 0.5 * self.bias)) + b3 * fit
        for weight, echoes in (g, 3), (g, 3), (g, 3), (last_g, 0):
            z = softmax(beta * scores)
            mass = z.sum(axis=0) + omega * self.y.sum(axis=0) + nu
            centres = (z.T @ self.f + omega * self.y.T @ self.f[self.rows]) / mass[:, None]
            pull = z * (self.f**2).sum(axis=1, keepdims=True) / mass
            gaussian = self.f @ centres.T - (centres**2).sum(axis=1) / 2 - echoes * pull
            scores = (
                start
                + u * SHARE_OF_VOTES * self.w @ z
                + weight * gaussian
                - c * self.e * np.log1p(z.sum(axis=0))
            )
        surprise = np.sum(1.06 - (self.y * softmax(0.55 * self.s[self.rows])).sum(axis=1))
        found = effective(softmax(self.s).sum(axis=0))
        share = surprise / (surprise + 0.13 * found)
        scores = (1 - share) * (self.s + b3 * fit / 2) + share * scores
        log_odds = 4 * np.arcsinh(logit(of(softmax(0.6 * scores), scores.argmax(axis=1))) / 4)
        taught = sigmoid(0.74 * log_odds - 0.4 - 0.1 * np.log(found))
        unlabelled = of(self.unlabelled, scores.argmax(axis=1))
        return scores, np.maximum((1 - share) * unlabelled + share * taught, self.floored(-np.inf))
