import numpy as np

rng = np.random.default_rng(0)
catalogue = rng.standard_normal((150_000, 96), dtype=np.float32)
catalogue /= np.linalg.norm(catalogue, axis=1, keepdims=True)
category = rng.integers(0, 12, len(catalogue))


def user_profile():
    bought = rng.integers(0, len(catalogue), 20)
    profile = catalogue[bought].mean(axis=0)
    return profile / np.linalg.norm(profile), bought


def recommend(profile, bought, k=10):
    scores = catalogue @ profile
    scores[bought] = -np.inf
    order = np.argsort(-scores, kind="stable")
    return order[:k]


recommendations = {}
for user in range(280):
    profile, bought = user_profile()
    recommendations[user] = recommend(profile, bought)
    if user % 50 == 0:
        print(f"user {user}: {len(set(category[recommendations[user]]))} categories")

shown = np.unique(np.concatenate(list(recommendations.values())))
print(f"coverage {len(shown) / len(catalogue):.2%}")
