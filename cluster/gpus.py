"""Keeping a worker to the GPUs that Ray gave it."""

import os

from uncap.cluster.errors import Unavailable

NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}


def _fault() -> str | None:
    import torch

    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA. Install a CUDA build of torch"
    try:
        torch.ones(1, device="cuda").add(1).item()  # A GPU that torch sees may yet be too old or new for its kernels.
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        return f"{cause}. Install a driver and a GPU build of torch that suit it and each other"
    return None


def claim_gpus() -> None:
    """For a worker, before it uses torch. Ray shows every GPU of its node to a worker that it gave none."""
    import ray

    if not ray.get_gpu_ids():
        os.environ.update(NO_GPUS)
    elif fault := _fault():
        raise Unavailable(
            f"Ray counts a GPU on {ray.util.get_node_ip_address()} that torch cannot use: {fault}, "
            "or keep to the CPUs with cluster.gpus=0 (serve.detector_gpus=0 for a server)."
        )
