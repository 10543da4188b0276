#!/usr/bin/env python3
"""examples/smollm2.py beside llama.cpp, in turns: tokens a second, reading and making.

`--llama` is the folder with llama-bench and llama-quantize, built with GGML_NATIVE. This also needs
transformers and gguf. It exits with 1 if llama.cpp is faster at anything.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import gguf
import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
import smollm2

PROMPT, REPLY = 128, 64
FORMATS = {"f32": "F32", "q8": "Q8_0", "q4": "Q4_0"}


def write_gguf(name: str, path: Path) -> None:
    """With no tokenizer, and its rows in PyTorch's order: it times like the model, and no more."""
    model = smollm2.load(name)
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        writer.add_tensor(names.get_name(key, try_suffixes=(".weight",)), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run(*words: object) -> str:
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, check=True).stdout


def llamas_turn(folder: Path, model: Path) -> tuple[float, float]:
    sizes = "-t", torch.get_num_threads(), "-r", 2, "-o", "json"
    reading = run(folder / "llama-bench", "-m", model, *sizes, "-p", PROMPT, "-n", 0)
    making = run(folder / "llama-bench", "-m", model, *sizes, "-p", 0, "-n", REPLY, "-d", PROMPT)
    return json.loads(reading)[0]["avg_ts"], json.loads(making)[0]["avg_ts"]


def our_turn(speaker: smollm2.Speaker) -> tuple[float, float]:
    prompt = torch.randint(1000, 8000, (1, PROMPT))
    start = time.perf_counter()
    times = [time.perf_counter() for _ in speaker.tokens_after(prompt, REPLY + 1)]
    return PROMPT / (times[0] - start), REPLY / (times[-1] - times[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="*", default=list(FORMATS), help=", ".join(FORMATS))
    parser.add_argument("--llama", type=Path, required=True)
    parser.add_argument("--model", default=smollm2.MODEL)
    parser.add_argument("--budget", type=float, default=60, help="seconds for each graph")
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    print("| weights | reading | llama.cpp | making | llama.cpp |\n| --- |" + " ---: |" * 4)
    behind = False
    with tempfile.TemporaryDirectory() as folder:
        whole, file = Path(folder, "whole.gguf"), Path(folder, "model.gguf")
        write_gguf(arguments.model, whole)
        for weights in arguments.weights:
            run(arguments.llama / "llama-quantize", whole, file, FORMATS[weights])
            torch.compiler.reset()
            speaker = smollm2.Speaker(smollm2.load(arguments.model), weights, 256, arguments.budget)
            our_turn(speaker)
            turns = [
                (*our_turn(speaker), *llamas_turn(arguments.llama, file))
                for _ in range(arguments.turns)
            ]
            reading, making, its_reading, its_making = map(median, zip(*turns, strict=True))
            figures = reading, its_reading, making, its_making
            print("", FORMATS[weights], *(f"{x:.0f}" for x in figures), "", sep=" | ", flush=True)
            behind |= reading < its_reading or making < its_making
    raise SystemExit(behind)


if __name__ == "__main__":
    main()
