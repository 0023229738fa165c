"""Small kernels in the tile library, of which a test writes only the body."""

import tiletune
from support import ON_GPU

# A T4 has little more.
SHARED_BYTES = 56 << 10


def kernel_of(body, args, written="y", header="tile", grid=1, errors=False, **constants):
    """Its parameters are named as the keys of `args`. Those in `written` are also read."""
    written = written.split()
    parameters = [f"{'Output' if name in written else 'Input'} auto {name}" for name in args]
    constants = {"threads": 64, "vec": 4} | constants
    return tiletune.Kernel(
        f"""#include <tiletune/{header}.cuh>
        using namespace tiletune;
        template <class Config>
        __global__ void __launch_bounds__(Config::threads)
        snippet({", ".join(parameters + ["Errors errors"] * errors)}) {{
        {body}
        }}""",
        "snippet",
        inout=written,
        space={name: [value] for name, value in constants.items()},
        grid=lambda c, p: grid,
        shared_bytes=lambda c, p: SHARED_BYTES if header == "dot" else 0,
    )


def run(body, args, compiles_for=(), **options):
    """Returns the tensor `y`. Without a GPU, it also compiles for the architectures named."""
    kernel = kernel_of(body, args, **options)
    for architecture in () if ON_GPU else compiles_for:
        kernel.compile(**args, architecture=architecture)
    kernel(**args)
    return args.get("y")
