"""A Hugging Face byte-level BPE tokenizer as GGUF metadata."""

import json
from typing import Any

import gguf

_Json = dict[str, Any]
_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# llama.cpp knows each way of splitting text by a name. A wrong one spoils the model silently, so an
# unknown way is refused.
_SPLITTERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_CONTRACTIONS + r"\p{N}{1,3}" + _REST, "ByteLevel"): "llama-bpe",
    (_CONTRACTIONS + r"\p{N}" + _REST, "ByteLevel"): "qwen2",
}


def add_vocabulary(writer: gguf.GGUFWriter, size: int, tokenizer: _Json, settings: _Json, stops: Any) -> None:
    """`size` is the model's number of embeddings, and `stops` its id or ids that end a reply."""
    splitter = tokenizer.get("pre_tokenizer") or {}
    steps = splitter.get("pretokenizers", [splitter])
    way = tuple(step.get("pattern", {}).get("Regex") or step.get("type") for step in steps)
    if tokenizer["model"]["type"] != "BPE" or way not in _SPLITTERS:
        raise ValueError("its tokenizer is not one of the supported kinds of byte-level BPE")
    tokens = [f"[PAD{number}]" for number in range(size)]
    kinds = [gguf.TokenType.UNUSED] * size
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer.get("added_tokens", []):
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_SPLITTERS[way])
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])

    def special(role: str) -> int | None:
        token = settings.get(f"{role}_token")
        text = token["content"] if isinstance(token, dict) else token
        return tokens.index(text) if text else None

    ends = [special("eos"), *(stops if isinstance(stops, list) else [stops])]
    distinct = dict.fromkeys(number for number in ends if number is not None)
    adders = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, number in zip(adders, distinct, strict=False):
        add(number)
    if (start := special("bos")) is not None:
        writer.add_bos_token_id(start)
    prefixed = start is not None and json.dumps(tokens[start]) in json.dumps(tokenizer.get("post_processor"))
    writer.add_add_bos_token(prefixed)
    if not settings.get("chat_template"):
        raise ValueError("it has no chat template, so it is not an instruction-tuned model")
    writer.add_chat_template(settings["chat_template"])
