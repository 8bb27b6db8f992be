"""vLLM generates from a tiny Llama with dummy weights, with its default compilation, graphs and all-reduce.

usage: vllm_generate.py TENSOR_PARALLEL_SIZE [eager]
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from vllm import LLM, SamplingParams

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "vocab_size": 1024,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
PROMPTS, NEW_TOKENS = [[1, 2, 3, 4, 5], [6, 7, 8], list(range(40))], 6

if __name__ == "__main__":
    os.environ["VLLM_USE_DEEP_GEMM"] = "0"  # 0.20 warms it up for any model, and has it only for Python 3.12
    with tempfile.TemporaryDirectory() as model:
        Path(model, "config.json").write_text(json.dumps(CONFIG))
        llm = LLM(
            model,
            load_format="dummy",
            skip_tokenizer_init=True,
            tensor_parallel_size=int(sys.argv[1]),
            enforce_eager="eager" in sys.argv,
            max_num_seqs=4,
            max_num_batched_tokens=256,
        )
        sampling = SamplingParams(max_tokens=NEW_TOKENS, ignore_eos=True, detokenize=False)
        answers = llm.generate([{"prompt_token_ids": prompt} for prompt in PROMPTS], sampling)
    assert [len(answer.outputs[0].token_ids) for answer in answers] == [NEW_TOKENS] * len(PROMPTS)
