"""Models that read whole texts: sentence embedders, rerankers and classifiers."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from planer_core import InputError, Net, UnsupportedError
from planer_torch._sources.hf import vocabulary
from planer_torch._sources.hf.repository import Repository


def _mean(states: Tensor, weights: Tensor, power: float = 1) -> Tensor:
    mean: Tensor = (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9) ** power
    return mean


# By the names of sentence-transformers, in its order. Padding is on the right, and its mask is 0.
_POOLS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda x, mask: x[:, 0],
    "max": lambda x, mask: x.masked_fill(mask == 0, -1e9).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda x, mask: _mean(x, mask, 0.5),
    "weightedmean": lambda x, mask: _mean(x, mask * mask.cumsum(1)),
    "lasttoken": lambda x, mask: _mean(x, mask * (mask.cumsum(1) == mask.sum(1, keepdim=True))),
}
_OLD_FLAGS = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens"}
_OLD_FLAGS |= {"weightedmean": "weightedmean_tokens"}


class Reader(nn.Module):
    """A model, the pooling of its tokens if it needs one, and the layers after that."""

    def __init__(self, model: Any, pools: Sequence[str], *after: nn.Module) -> None:
        super().__init__()
        self.model, self.pools, self.after = model, tuple(pools), nn.Sequential(*after)
        self.model.config.use_cache = False

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Any = None) -> Any:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        given = {"input_ids": input_ids, "attention_mask": attention_mask, **types}
        if hasattr(self.model, "classification_head") and hasattr(self.model, "model"):
            # BART and its like classify the last end token, and find it in a way that no net can.
            ends = (input_ids == self.model.config.eos_token_id)[:, :, None].float()
            last = _POOLS["lasttoken"](self.model.model(**given)[0], ends)
            return self.after(self.model.classification_head(last))
        y = self.model(**given)[0]
        if self.pools:
            mask = attention_mask[:, :, None].to(y.dtype)
            y = torch.cat([_POOLS[name](y, mask) for name in self.pools], 1)
        return self.after(y)


class Normalize(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, dim=1)


def embedder(repository: Repository) -> Net:
    pools, after = ["mean"], list[nn.Module]()
    if (modules := repository.json("modules.json")) is None:
        repository.note("it names no pooling, so a text's vector is the mean of its tokens")
    for module in modules or ():
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling":
            pools = _pools(repository.json(f"{folder}/config.json"))
        elif kind == "Dense":
            after += _dense(repository, folder)
        elif kind == "Normalize":
            after.append(Normalize())
        elif kind not in ("Transformer", "Dropout"):
            raise UnsupportedError(f"Planer lacks the module {module['type']} of {repository.name}")
    auto = "AutoModelForTextEncoding" if repository.fits("TEXT_ENCODING") else "AutoModel"
    auto = "AutoModelForTextEncoding" if repository.config.is_encoder_decoder else auto
    model = repository.model(auto, ("pooler.",))
    settings = repository.json("config_sentence_transformers.json") or {}
    text = {"result": "vectors", "truncate": modules is not None}
    text |= {key: settings[key] for key in ("prompts", "default_prompt_name") if settings.get(key)}
    return _converted(repository, Reader(model, pools, *after), text, can_pad=True)


def _pools(config: dict[str, Any]) -> list[str]:
    flagged = [name for name in _POOLS if config.get(f"pooling_mode_{_OLD_FLAGS.get(name, name)}")]
    pools = config.get("pooling_mode") or flagged or "mean"
    pools = [pools] if isinstance(pools, str) else pools
    if not config.get("include_prompt", True) or not _POOLS.keys() >= set(pools):
        raise UnsupportedError(f"Planer lacks this pooling: {config}")
    return list(pools)


def _dense(repository: Repository, folder: str) -> list[nn.Module]:
    from safetensors.torch import load_file

    config = repository.json(f"{folder}/config.json")
    if path := repository.file(f"{folder}/model.safetensors"):
        weights = load_file(path)
    elif path := repository.file(f"{folder}/pytorch_model.bin"):
        weights = torch.load(path, "cpu", weights_only=True)
    else:
        raise InputError(f"{repository.name} lacks the weights of {folder}")
    linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    linear.load_state_dict({key.removeprefix("linear."): w for key, w in weights.items()})
    return [linear, _activation(config.get("activation_function", "Tanh"))]


def _activation(name: str) -> nn.Module:
    """The file names a class to import. Only these are made."""
    known = {c.__name__: c for c in (nn.Identity, nn.Tanh, nn.Sigmoid, nn.ReLU, nn.GELU, nn.SiLU)}
    if (kind := known.get(name.rpartition(".")[2])) is None:
        raise UnsupportedError(f"the activation must be one of {', '.join(known)}, and is {name}")
    return kind()


def classifier(repository: Repository) -> Net:
    config = repository.config
    # Where sentence-transformers has kept a cross-encoder's activation, from new to old.
    named = (
        (repository.json("config_sentence_transformers.json") or {}).get("activation_fn")
        or getattr(config, "sentence_transformers", {}).get("activation_fn")
        or getattr(config, "sbert_ce_default_activation_function", None)
    )
    is_score = config.num_labels == 1 or config.problem_type == "regression"
    last: nn.Module = nn.Softmax(1)
    if is_score and (named or config.problem_type == "regression"):
        last = _activation(named or "Identity")
    elif is_score or config.problem_type == "multi_label_classification":
        last = nn.Sigmoid()
    reader = Reader(repository.model("AutoModelForSequenceClassification"), (), last)
    text = {"result": "scores" if is_score else "labels", "truncate": bool(named)}
    # A decoder finds the end of each text by the token that pads it.
    net = _converted(repository, reader, text, getattr(config, "pad_token_id", None) is not None)
    if not is_score:
        net.meta["recipe"]["labels"] = repository.labels()
    return net


def _converted(repository: Repository, reader: Reader, text: dict[str, Any], can_pad: bool) -> Net:
    tokenizer, config = repository.load("AutoTokenizer"), repository.config
    own = repository.json("sentence_bert_config.json") or {}
    limit = vocabulary.context(
        reader.model, own.get("max_seq_length") or tokenizer.model_max_length
    )
    pad = (getattr(config, "pad_token_id", None) or 0) if can_pad else None
    text |= vocabulary.described(tokenizer) | {"context": limit, "pad": pad}
    text |= {"lower": bool(own.get("do_lower_case")), "cut_from": tokenizer.truncation_side}

    taken = inspect.signature(reader.model.forward).parameters
    pair = tokenizer("Which cells?", vocabulary.SAMPLE, truncation=True, max_length=16)
    names = ["input_ids", "attention_mask"]
    names += ["token_type_ids"] * ("token_type_ids" in pair and "token_type_ids" in taken)
    pair["attention_mask"] = [1] * len(pair["input_ids"])
    alone = {name: torch.tensor([pair[name]]) for name in names}
    # The second text is shorter, since a model may skip a mask that hides nothing.
    shorter = {n: [*pair[n][:-3], pair[n][-1], *[pad if n == names[0] else 0] * 2] for n in names}
    batch = {n: torch.tensor([pair[n], shorter[n]]) for n in names} if can_pad else alone
    vocabulary.announce(repository, "converting the model, and comparing it with PyTorch")
    net = repository.convert(reader.eval(), batch)
    if can_pad:
        with torch.no_grad():
            given = {name: rows[1:, :-2] for name, rows in batch.items()}
            unpadded = reader(**given) if reader.pools else reader.after(reader.model(**given)[0])
        vocabulary.compare(net(**batch)[1:], unpadded, "a text that is padded")
    return vocabulary.for_task(net, "sentences", text)
