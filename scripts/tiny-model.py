"""Writes a tiny GGUF model of random weights, on which real llama.cpp and Ollama servers run with no download.

Its text is noise, at about one token a character. Its vocabulary also holds one whole call of a tool named `look`, with
which about half of its replies begin, so that it runs a tool loop on a server that cannot force a call.

Usage: python tiny-model.py OUT.gguf (needs the packages gguf and numpy)
"""

import sys

import gguf
import numpy as np

TEMPLATE = (
    "{%- if tools %}<|im_start|>system\n<tools>{% for t in tools %}{{ t | tojson }}\n{% endfor %}</tools><|im_end|>\n{% endif %}"
    "{%- for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{%- for c in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}'
    "{%- if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WIDTH, HIDDEN = 64, 128

START, END, NEWLINE, SPACE = "<|im_start|>", "<|im_end|>", "<0x0A>", "\u2581"
CALL = '<tool_call>\n{"name": "look", "arguments": {"place": "attic"}}\n</tool_call>'.replace(" ", SPACE)
VISIBLE = [*map(chr, range(33, 127))]
vocabulary = {
    "<unk>": gguf.TokenType.UNKNOWN,
    START: gguf.TokenType.CONTROL,
    END: gguf.TokenType.CONTROL,
    **{f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)},
    **{token: gguf.TokenType.NORMAL for token in [SPACE, *VISIBLE, CALL]},
}
tokens = list(vocabulary)
random = np.random.default_rng(1)


def noise(*shape):
    return random.normal(0, 0.02, shape).astype(np.float32)


# Two dimensions are not noise. Through the first, which every token has, the output favours visible text and endings.
# Through the second, which only a newline has, a reply never ends before it has begun, and often begins with the call.
ALWAYS, AFTER_NEWLINE = 0, 1
embedding, output = noise(len(tokens), WIDTH), noise(len(tokens), WIDTH)
embedding[:, ALWAYS] = 1
embedding[:, AFTER_NEWLINE] = [token == NEWLINE for token in tokens]
output[:, ALWAYS] = [0 if token in VISIBLE else -3 for token in tokens]
output[tokens.index(END), [ALWAYS, AFTER_NEWLINE]] = 0.15, -3
output[tokens.index(CALL), [ALWAYS, AFTER_NEWLINE]] = -3, 3.6

tensors = {
    "token_embd": embedding,
    "output": output,
    **{name: np.ones(WIDTH, np.float32) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")},
    **{f"blk.0.attn_{name}": noise(WIDTH, WIDTH) for name in ("q", "k", "v", "output")},
    "blk.0.ffn_gate": noise(HIDDEN, WIDTH),
    "blk.0.ffn_up": noise(HIDDEN, WIDTH),
    "blk.0.ffn_down": noise(WIDTH, HIDDEN),
}

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(32768)
writer.add_embedding_length(WIDTH)
writer.add_feed_forward_length(HIDDEN)
writer.add_block_count(1)
writer.add_head_count(2)
writer.add_head_count_kv(2)
writer.add_layer_norm_rms_eps(1e-5)
writer.add_tokenizer_model("llama")
writer.add_token_list(tokens)
writer.add_token_scores([0.0] * len(tokens))
writer.add_token_types(list(vocabulary.values()))
writer.add_bos_token_id(tokens.index(START))
writer.add_eos_token_id(tokens.index(END))
writer.add_add_bos_token(False)
writer.add_add_space_prefix(False)
writer.add_chat_template(TEMPLATE)
for name, tensor in tensors.items():
    writer.add_tensor(f"{name}.weight", tensor)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
