"""Compile for an H100 on a machine that has none. It needs JAX's CUDA plugin, but no driver."""

import time

import jax
from jax.experimental import topologies
from jax.sharding import SingleDeviceSharding

from jaxsparse._runtime.compiling import GPU_OPTIONS

MEMORY = 60 * 2**30  # what JAX takes of its 80 GB

# What a user's own `jit` gets, as nearly as can be: tuning needs the card.
DEFAULT_OPTIONS = {"xla_gpu_autotune_level": 0}

_DEVICE = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "core_count": 132,
    "fpus_per_core": 128,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "cuda_compute_capability": "{ major: 9 }",
}
_TARGET = {
    "gpu_device_info": "{ "
    + " ".join(f"{name}: {value}" for name, value in _DEVICE.items())
    + " }",
    "platform_name": '"CUDA"',
    "dnn_version_info": "{ major: 9 minor: 10 }",
    "runtime_version": "{ major: 13 }",
    "device_description_str": '"NVIDIA H100 80GB HBM3"',
}


def compile_for_h100(function, *arguments, options=GPU_OPTIONS):
    """The compiled program, and the seconds that lowering and compiling it took here."""
    target = " ".join(f"{name}: {value}" for name, value in _TARGET.items())
    machine = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    there = SingleDeviceSharding(machine.devices[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there), arguments
    )
    started = time.perf_counter()
    program = jax.jit(function).lower(*shapes).compile(options)
    return program, time.perf_counter() - started
