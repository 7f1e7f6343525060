"""A tower of transformers on OpenVINO and ONNX Runtime, in floats and in each kind of int8 that they offer.

pip install openvino nncf onnx onnx-ir onnxruntime. Then uninstall openvino-telemetry, or OpenVINO reports to Intel.
ONNX Runtime keeps a device id, so run it with no network.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

Run = Callable[[Tensor], Any]
LEAST_COSINE = 0.99
IN_FLOATS = {
    "every layer": r"/head/|/embeddings/",
    "all but the first layer": r"/head/|/embeddings/|layers\.0/",
    "all but the first layer and the MLPs' outputs": r"/head/|/embeddings/|layers\.0/|/fc2/",
    "the later half but for the MLPs' outputs": r"/head/|/embeddings/|layers\.[0-5]/|/fc2/",
}
"""What is in int8, from the fastest choice on -> the products that are then left in floats."""


class Runtimes:
    """`calibration` holds batches of one shape. `cosine` says how near a way to run the tower is to fp32."""

    def __init__(
        self, tower: nn.Module, calibration: list[Tensor], cosine: Callable[[Run], float], folder: Path
    ) -> None:
        import onnx

        self._file, self._small, self._cosine = str(folder / "tower.onnx"), str(folder / "int8.onnx"), cosine
        self._batches = [{"inputs": batch.numpy()} for batch in calibration]
        torch.onnx.export(tower, (calibration[0],), self._file, input_names=["inputs"], dynamo=False)
        graph = onnx.load(self._file).graph
        self._products = [node.name for node in graph.node if node.op_type in ("MatMul", "Gemm", "Conv")]

    def _calibrated(self, name: str, make: Callable[[str], Run]) -> Iterator[tuple[str, Run]]:
        """Ever fewer products in int8, until the embeddings are near enough."""
        for what, pattern in IN_FLOATS.items():
            yield f"{name}, calibrated int8 in {what}", (run := make(pattern))
            if self._cosine(run) >= LEAST_COSINE:
                return

    def openvino(self) -> Iterator[tuple[str, Run]]:
        """Its floats are bf16 where the processor has that. Calibration includes SmoothQuant."""
        import nncf
        import openvino

        read = partial(openvino.Core().read_model, self._file)

        def compiled(model: Any, **settings: object) -> Run:
            settings["INFERENCE_NUM_THREADS"] = torch.get_num_threads()
            ready = openvino.Core().compile_model(model, "CPU", settings)
            return lambda batch: ready(batch.numpy())[0]

        def calibrated(pattern: str) -> Run:
            options = {
                "model_type": nncf.ModelType.TRANSFORMER,
                "subset_size": len(self._batches),
                "ignored_scope": nncf.IgnoredScope(patterns=[f".*({pattern}).*"], validate=False),
            }
            return compiled(nncf.quantize(read(), nncf.Dataset(self._batches), **options))

        yield "OpenVINO, floats", compiled(read())
        weights = nncf.compress_weights(read(), mode=nncf.CompressWeightsMode.INT8_ASYM)
        blocks = compiled(weights, DYNAMIC_QUANTIZATION_GROUP_SIZE=64, INFERENCE_PRECISION_HINT="f32")
        yield "OpenVINO, dynamic int8 in blocks", blocks
        yield from self._calibrated("OpenVINO", calibrated)

    def onnxruntime(self) -> Iterator[tuple[str, Run]]:
        import onnxruntime
        from onnxruntime import quantization
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        def session(file: str) -> Run:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = torch.get_num_threads()
            ready = onnxruntime.InferenceSession(file, options)
            return lambda batch: ready.run(None, {"inputs": batch.numpy()})[0]

        def calibrated(pattern: str) -> Run:
            weighted = (name for name in self._products if re.search(r"_proj/|/fc\d/", name))
            quantization.quantize_static(
                self._file,
                self._small,
                SimpleNamespace(get_next=partial(next, iter(self._batches), None)),
                op_types_to_quantize=["MatMul"],
                nodes_to_quantize=[name for name in weighted if not re.search(pattern, name)],
                per_channel=True,
                reduce_range=torch.backends.cpu.get_cpu_capability() == "AVX2",
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"], "DedicatedQDQPair": True},
            )
            return session(self._small)

        yield "ONNX Runtime, floats", session(self._file)
        blocks = MatMulNBitsQuantizer(self._file, bits=8, block_size=128, is_symmetric=True, accuracy_level=4)
        blocks.process()
        blocks.model.save_model_to_file(self._small)
        yield "ONNX Runtime, dynamic int8 in blocks", session(self._small)
        yield from self._calibrated("ONNX Runtime", calibrated)
