"""How often the estimated gain's 95% interval covers zero when the labels carry no signal.

python benchmarks/shuffled.py [REPEATS]
"""

import sys

import numpy as np
from common import credit_like
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier

import tabtta

MODELS = {
    "forest": lambda seed: RandomForestClassifier(100, random_state=seed),
    "lightgbm": lambda seed: LGBMClassifier(n_estimators=30, n_jobs=1, verbose=-1),
}

if __name__ == "__main__":
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    for name, make in MODELS.items():
        found = []
        for seed in range(repeats):
            X, y = credit_like(1000, 8, seed=seed)
            y = np.random.default_rng(seed).permutation(y)
            tta = tabtta.wrap(make(seed).fit(X, y), X, y)
            gain, smoothed = tta.summary().gain, tta.shrinkage_ or any(tta.strengths_.values())
            found.append((gain.low <= 0 <= gain.high, gain.low > 0, not smoothed))
        covers, claims, plain = np.mean(found, axis=0)
        print(f"{name}: covers zero {covers:.0%}, claims a gain {claims:.0%}, no noise {plain:.0%}")
