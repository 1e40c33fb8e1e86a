"""Fits a linear model with libnn, in memory that NumPy owns.

LIBNN="$(pkg-config --variable=libdir nn)/libnn.so" python3 share.py
"""

import numpy as np

import nn


def main() -> None:
    backend = nn.Backend("cpu")
    random = np.random.default_rng(0)
    truth = np.array([[2.0, -3.0, 0.5]], np.float32)
    samples = random.standard_normal((256, 3), np.float32)
    weights = np.zeros_like(truth)

    x, target = backend.share(samples), backend.share(samples @ truth.T)
    w, velocity = backend.share(weights), backend.share(np.zeros_like(weights))
    for _ in range(100):
        loss, dy = backend.mse(backend.linear(x, w), target)
        dw = backend.linear_backward(x, w, dy, skip=["dx", "db"])
        backend.sgd_update(w, dw, velocity, lr=0.1, momentum=0.5)

    # The optimizer wrote into NumPy's array, and NumPy reads libnn's loss in place.
    print("weights:", np.round(weights[0], 3).tolist())
    print("loss:", round(float(np.from_dlpack(loss)), 6))

    code = "y0 = x0 > 0 ? x0 : w0 * x0;"
    leaky = np.from_dlpack(backend.pointwise(w, code=code, weights=[0.1]))
    print("leaky relu:", np.round(leaky[0].astype(float), 3).tolist())

    weights.flags.writeable = False
    frozen = backend.share(weights)
    try:
        backend.mul(frozen, b=0.5, into=[frozen])
    except nn.Error as error:
        print("refused:", error)


if __name__ == "__main__":
    main()
