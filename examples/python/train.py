"""Trains a small network to tell the quadrants of the plane apart, on each backend that is named.

python train.py cpu vulkan
"""

import sys

import nn_host


def train(backend: nn_host.Backend) -> float:
    """Gives the accuracy."""
    x = backend.normal((256, 2), seed=1)
    labels = 2 * (x[:, 0] > 0).cast("i64") + (x[:, 1] > 0).cast("i64")
    w1 = backend.normal((16, 2), seed=2)
    w2 = backend.normal((4, 16), deviation=0.25, seed=3)
    velocities = [w1.zeros_like(), w2.zeros_like()]
    for _ in range(100):
        hidden = x.linear(w1, activation="relu")
        _, dlogits = hidden.linear(w2).cross_entropy(labels)
        dhidden, dw2, _ = dlogits.linear_backward(hidden, w2)
        _, dw1, _ = hidden.activation_backward(dhidden, "relu").linear_backward(x)
        for w, dw, velocity in zip((w1, w2), (dw1, dw2), velocities, strict=True):
            w.sgd_update(dw, velocity, lr=0.1, momentum=0.9)
    guesses = x.linear(w1).relu().linear(w2).argmax(1)
    return float((guesses == labels).cast("f32").mean())


if __name__ == "__main__":
    for request in sys.argv[1:] or ["auto"]:
        accuracy = train(nn_host.open(request))
        print(f"{request}: accuracy {accuracy:.3f}")
        if accuracy < 0.95:
            sys.exit("it has not learned")
