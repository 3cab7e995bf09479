"""docs/keel-rule.md written out plainly, in float64, for four classes."""

import numpy as np

K = 4
SHARE_OF_VOTES = 3 * np.log(3) / 4


def softmax(scores):
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def effective(sizes):
    shares = sizes[sizes > 0] / sizes.sum()
    return np.exp(-shares @ np.log(shares))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def logit(p):
    return np.log(p) - np.log1p(-p)


def of(values, labels):
    return values[np.arange(len(labels)), labels]


class ByTheFormula:
    def __init__(self, keel, memory):
        self.text = keel.model.logit_scale * keel.method.class_embeddings.double().numpy()
        self.x = x = memory.astype(float)
        self.h = h = self.logits(x)
        self.whiten(x, softmax(h) @ (50 / (softmax(h).sum(axis=0) + 50)))
        self.radii = np.array([self.neighbourhood(row)[1] for row in x])
        votes = 4 * SHARE_OF_VOTES * np.clip((len(x) / effective(softmax(h).sum(axis=0)) - 1.5) / 2, 0, 1)
        survey, bias = self.rounds(4, 1, 0.5, votes)
        sizes = softmax(survey(x)).sum(axis=0)
        self.e = np.clip((effective(sizes) / K - 0.55) / 0.21, 0, 1)
        self.anchors, self.expected = (
            softmax(h - 0.7 * bias) ** (3 * self.e),
            np.minimum(1.25 * sizes, len(x) / K),
        )
        self.full, self.veto = (
            self.rounds(6, 0.7, 0.5, 1.5 * votes, shaped=True)[0],
            self.rounds(4, 1, 0, 1.5 * votes)[0],
        )
        self.weigh_evidence(self.full(x).argmax(axis=1))
        self.calibrate(self.scores(x))

    def logits(self, x):
        return x @ self.text.T - (x @ self.text.T).mean(axis=-1, keepdims=True)

    def whiten(self, x, voices):
        self.centre = np.average(x, axis=0, weights=voices)
        values, axes = np.linalg.eigh(np.cov(x.T, aweights=voices, bias=True))
        self.matrix = axes / np.sqrt(values + 3 * values.mean())
        self.usual = np.sqrt((values / (values + 3 * values.mean())).sum())
        self.f = self.features(x)

    def features(self, x):
        f = (x - self.centre) @ self.matrix
        return f * np.minimum(1, self.usual / np.linalg.norm(f, axis=-1, keepdims=True))

    def neighbourhood(self, row):
        cosines = np.where(self.x @ row >= 0.995, 0, unit(self.f) @ unit(self.features(row)))
        return cosines, max(np.sort(cosines)[-30], 0)

    def links(self, rows):
        return np.array(
            [np.maximum(c - np.maximum(r, self.radii), 0) for c, r in map(self.neighbourhood, rows)]
        )

    def weights(self, rows):
        return (links := self.links(rows)) / (links.sum(axis=1, keepdims=True) + 0.1)

    def rounds(self, count, a, bias_weight, votes, shaped=False):
        h, scores = self.h, self.h
        for _ in range(count):
            z = softmax(a * scores)
            n, offsets, centres = z.sum(axis=0), np.zeros(K), np.zeros((K, self.f.shape[1]))
            v = z @ (50 / (n + 50))
            t = v.sum() / (v.sum() + 2 * K)
            bias = np.array([t * (v * (1 - z[:, k])) @ h[:, k] / (v @ (1 - z[:, k]) + 5) for k in range(K)])
            leads = np.array([z[:, k] @ (h[:, k] - h[:, k].mean()) / (n[k] + 1e-3) for k in range(K)])
            for k in range(K if shaped else 0):
                centres[k] = (
                    np.average(self.f, axis=0, weights=z[:, k] * self.anchors[:, k]) * n[k] / (n[k] + 15)
                )
                shortfall = np.log(np.clip(leads[k] / min(0.8 * leads @ n / n.sum(), 2.5), 0.05, 1))
                excess = np.clip(np.log((n[k] + 1) / (self.expected[k] + 1)), -1, 1)
                offsets[k] = 0.7 * t * (2 * shortfall - self.e * excess)

            def score(rows, z=z, offsets=offsets - bias_weight * bias, centres=centres):
                gaussian = self.features(rows) @ centres.T - (centres**2).sum(axis=1) / 2
                by_centres = 0.3 * (1 + 0.6 * self.e) * gaussian if shaped else 0
                return self.logits(rows) + (offsets + votes * self.weights(rows) @ z + by_centres) / a

            scores = score(self.x)
        return score, bias

    def weigh_evidence(self, labels):
        w, shares = self.weights(self.x), np.bincount(labels, minlength=K) / len(labels)
        leaks = [(w[labels == k][:, labels != k].sum() + 2) / (w[labels == k].sum() + 2) for k in range(K)]
        leaks = leaks / (1.001 - shares)
        lead = of(self.h - self.h.mean(axis=0), labels).mean()
        groups = (effective(shares) - 1) * max(min(lead / 2.5, 1), 1 - 1.5 * leaks @ shares)
        complete = leaks.max() <= 0.22
        self.thin, self.step = groups < 2.5 and not complete, 1
        most = max(int((0.055 + 0.3 * max(groups - 2.5, 0)) * len(labels)), 3)
        steps, bold = np.linspace(0, 1, 4001), self.scores(self.x)
        changed = np.array(
            [np.sum((self.h + s * (bold - self.h)).argmax(1) != self.h.argmax(1)) for s in steps]
        )
        if not complete and changed[-1] > most:
            self.step = steps[changed == most].mean()

    def scores(self, rows):
        h, s = self.logits(rows), self.full(rows)
        if self.thin:
            s = np.minimum(*(each - of(each, h.argmax(axis=1))[:, None] for each in (s, self.veto(rows))))
        return h + self.step * (s - h)

    def unseen_scores(self, rows):
        scores, z, h = self.scores(rows), softmax(self.scores(self.x)), self.logits(rows)
        kept = ((z * softmax(self.h)).sum(axis=0) + 0.5) / (softmax(self.h).sum(axis=0) + 1)
        for i, links in enumerate(self.links(rows)):
            k, j = h[i].argmax(), scores[i].argmax()
            precedent = links @ (z[:, j] * sigmoid(2 * (self.h[:, k] - self.h[:, j] - h[i, k] + h[i, j])))
            if k != j and precedent + 0.005 <= 2.3 * np.exp(-7.2 * kept[k]):
                scores[i] = h[i]
        return scores

    def calibrate(self, scores):
        self.mean, labels = self.h.sum(axis=0) / (len(self.h) + 5), scores.argmax(axis=1)
        of_labels, apart = (
            of(softmax(self.h - 0.6 * self.mean), labels),
            softmax(self.h - self.mean).max(axis=1),
        )
        p, q = logit(np.clip(of_labels.mean(), 0.02, 0.98)), logit(np.clip(apart.mean(), 0.25, 0.98))
        self.accuracy = sigmoid(0.5 + 0.85 * p + q / effective(np.bincount(labels)))
        shifts, log_odds = np.linspace(-8, 8, 16001), self.log_odds(self.h, scores)
        gaps = self.floored(log_odds + shifts[:, None]).mean(axis=1) - self.accuracy
        self.shift = shifts[np.abs(gaps).argmin()]

    def floored(self, log_odds):
        return np.maximum(sigmoid(log_odds), 1 / (1 + 0.99**2 * (K - 1)))

    def log_odds(self, h, scores):
        by_logits, by_scores = (
            4 * np.arcsinh(logit(of(softmax(each), scores.argmax(axis=1))) / 4)
            for each in (h - 0.6 * self.mean, 0.7 * scores)
        )
        return 0.5 * by_logits + 0.2 * by_scores

    def confidences(self, rows, scores, seen):
        trust = len(self.x) ** 2 / (len(self.x) ** 2 + 100) * (1 if seen else self.weights(rows).sum(axis=1))
        calibrated = self.floored(self.log_odds(self.logits(rows), scores) + self.shift)
        return trust * calibrated + (1 - trust) * softmax(scores).max(axis=1)
