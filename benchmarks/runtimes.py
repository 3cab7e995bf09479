"""The image encoder alone on ONNX Runtime, OpenVINO and torch, from ready crops.

pip install onnx onnxscript onnxruntime openvino nncf
python benchmarks/runtimes.py DATA
"""

import os
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import torch
from labelled import print_header, print_row
from PIL import Image
from torch.nn.functional import cosine_similarity

from sealegs import load_model

IMAGES = 16
BATCH = 4
ROUNDS = 3
PRECISIONS = {"ViT-B/16": ("bf16", "int8"), "RN50": ("bf16",)}
# OpenVINO's tools report their use unless CI is set, and so does ONNX Runtime.
os.environ.update(CI="true", ORT_DISABLE_TELEMETRY="1")


def onnx_runtime(tower, example, scratch):
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    def session(name):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Or its idle threads would take time from the next contender.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        opened = onnxruntime.InferenceSession(scratch / name, options)
        return lambda x: torch.from_numpy(opened.run(None, {"x": x.numpy()})[0])

    torch.onnx.export(tower, (example,), scratch / "fp32.onnx", input_names=["x"], external_data=False)
    yield "ONNX Runtime, fp32", session("fp32.onnx")
    graph = onnx.load(scratch / "fp32.onnx")
    del graph.graph.value_info[:]
    quantize_dynamic(graph, scratch / "dynamic.onnx", per_channel=True)
    yield "ONNX Runtime, int8 with a scale for each batch", session("dynamic.onnx")
    blocks = MatMulNBitsQuantizer(
        onnx.load(scratch / "fp32.onnx"), bits=8, block_size=128, is_symmetric=True, accuracy_level=4
    )
    blocks.process()
    blocks.model.save_model_to_file(str(scratch / "blocks.onnx"))
    yield "ONNX Runtime, int8 in blocks of 128", session("blocks.onnx")


def openvino(tower, example, _):
    import nncf
    import openvino as ov

    def compiled(graph, **settings):
        settings["INFERENCE_NUM_THREADS"] = torch.get_num_threads()
        opened = ov.Core().compile_model(graph, "CPU", settings)
        return lambda x: torch.from_numpy(opened(x.numpy())[0])

    graph = ov.convert_model(tower, example_input=example, input=list(example.shape))
    yield "OpenVINO, fp32", compiled(graph, INFERENCE_PRECISION_HINT="f32")
    yield "OpenVINO, bf16", compiled(graph, INFERENCE_PRECISION_HINT="bf16")
    yield (
        "OpenVINO, int8 in blocks of 128",
        compiled(
            nncf.compress_weights(graph), INFERENCE_PRECISION_HINT="f32", DYNAMIC_QUANTIZATION_GROUP_SIZE=128
        ),
    )


def measure(name, files):
    model = load_model(name, device="cpu", precision="fp32")
    crops = torch.stack([model.image.crop(Image.open(file).convert("RGB")) for file in files])
    pixels, tower = model.image.standardise(crops), model.network.visual
    contenders = {"open_clip, fp32": (partial(in_batches, tower), pixels)}
    contenders["sealegs, fp32"] = (model.image.embed, crops)
    for precision in PRECISIONS[name]:
        fast = load_model(name, device="cpu", precision=precision)
        contenders[f"sealegs, {fast.precision}"] = (fast.image.embed, crops)
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        for runtime in (onnx_runtime, openvino):
            for label, encode in runtime(tower, pixels[:BATCH], Path(scratch)):
                contenders[label] = (partial(in_batches, encode), pixels)
    seconds, embeddings = {label: [] for label in contenders}, {}
    for _ in range(1 + ROUNDS):
        for label, (encode, inputs) in contenders.items():
            started = time.perf_counter()
            embeddings[label] = encode(inputs)
            seconds[label].append(time.perf_counter() - started)
    for label, times in seconds.items():
        cosine = cosine_similarity(embeddings[label], embeddings["open_clip, fp32"]).mean()
        print_row(name, label, f"{len(files) / statistics.median(times[1:]):.1f}", f"{cosine:.4f}")


def in_batches(encode, pixels):
    return torch.cat([encode(part) for part in pixels.split(BATCH)])


if __name__ == "__main__":
    photos = sorted(Path(sys.argv[1], "images/caltech-101").rglob("*.jpg"))
    print_header("Model", "Runtime", "Images a second", "Mean cosine to fp32")
    with torch.no_grad():
        for backbone in PRECISIONS:
            measure(backbone, photos[:: len(photos) // IMAGES][:IMAGES])
