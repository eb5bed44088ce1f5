"""Real or complex arrays as planes of float32: (real,) or (real, imaginary).

Pallas has no complex type, and this way one scan serves both kinds of number.
"""

from jax import Array
from jaxtyping import Float32

Planes = tuple[Float32[Array, "..."], ...]


def multiply(a: Planes, b: Planes) -> Planes:
    if len(a) == 1:
        return (a[0] * b[0],)
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def multiply_add(a: Planes, b: Planes, c: Planes) -> Planes:
    return tuple(product + addend for product, addend in zip(multiply(a, b), c, strict=True))


def conjugate(a: Planes) -> Planes:
    return (a[0], *(-imaginary for imaginary in a[1:]))


def index(planes: Planes, *where: object) -> Planes:
    return tuple(plane[where] for plane in planes)
