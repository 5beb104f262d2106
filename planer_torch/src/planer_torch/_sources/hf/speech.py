"""Models that transcribe: those with CTC, such as wav2vec2, and those with a decoder."""

import warnings
from typing import Any

import numpy as np
import torch

from planer_core import Net, UnsupportedError
from planer_torch._sources.hf import decoders, vocabulary
from planer_torch._sources.hf.repository import Repository


class Frames(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Any) -> Any:
        return self.model(source).logits


def with_ctc(repository: Repository) -> Net:
    tokenizer, (sound, examples) = repository.load("AutoTokenizer"), _sound(repository)
    if type(tokenizer).__name__ != "Wav2Vec2CTCTokenizer":
        raise UnsupportedError(f"Planer cannot spell the frames of a {type(tokenizer).__name__}")
    # Only training masks frames, so checkpoints leave out the vector that replaces them.
    prefix = repository.transformers.MODEL_FOR_CTC_MAPPING[
        type(repository.config)
    ].base_model_prefix
    model = repository.model("AutoModelForCTC", (f"{prefix}.masked_spec_embed",))
    spelled = {
        str(tokenizer.pad_token): "",
        str(tokenizer.word_delimiter_token): tokenizer.replace_word_delimiter_char,
    }
    letters = tokenizer.convert_ids_to_tokens(list(range(model.config.vocab_size)))
    letters = [spelled.get(x, x.lower() if tokenizer.do_lower_case else x) for x in letters]
    vocabulary.announce(repository, "converting the model, and comparing it with PyTorch")
    net = repository.convert(Frames(model).eval(), examples[0])
    joins = bool(tokenizer.clean_up_tokenization_spaces)
    longer, shorter = (net(x).shape[1] for x in examples)
    sound["hop"] = (examples[0].shape[1] - examples[1].shape[1]) / (longer - shorter)
    text = {"sound": sound, "letters": letters, "joins_punctuation": joins}
    return vocabulary.for_task(net, "speech", text)


def with_decoder(repository: Repository) -> Net:
    tokenizer, (sound, examples) = repository.load("AutoTokenizer"), _sound(repository)
    text, config = vocabulary.described(tokenizer), repository.config
    if not config.is_encoder_decoder:
        raise UnsupportedError(
            f"{repository.name} is a language model that listens, with no encoder"
        )
    model = repository.model("AutoModelForSpeechSeq2Seq")
    tokens = torch.tensor([tokenizer(vocabulary.SAMPLE)["input_ids"]])
    with warnings.catch_warnings():
        if "mel" in sound:  # its window has one length, which planer-text always gives
            warnings.filterwarnings("ignore", r"the net refuses.*\n.*input_features.*\n.*$")
        net = decoders.stepping(repository, model, tokens, examples)
    generation = decoders.settings(repository, model)
    if forced := getattr(config, "forced_decoder_ids", None):
        generation.setdefault("forced_decoder_ids", forced)
    if "lang_to_id" in generation:
        codes = repository.transformers.models.whisper.tokenization_whisper.TO_LANGUAGE_CODE
        text["languages"] = dict(codes)
    limit = vocabulary.context(model, getattr(config, "max_target_positions", 0))
    text |= {"sound": sound, "generation": generation, "context": limit}
    return vocabulary.for_task(net, "speech", text)


def _sound(repository: Repository) -> tuple[dict[str, Any], list[torch.Tensor]]:
    """How sound becomes the model's input, and two such inputs."""
    extractor = repository.load("AutoFeatureExtractor")
    kind, rate = type(extractor).__name__, extractor.sampling_rate
    if kind not in ("WhisperFeatureExtractor", "Wav2Vec2FeatureExtractor"):
        raise UnsupportedError(
            f"Planer prepares sound as a waveform or as Whisper does, and not as a {kind}"
        )
    sound = {"rate": rate, "normalize": bool(getattr(extractor, "do_normalize", False))}
    if kind == "WhisperFeatureExtractor":
        # Each filter is its first bin, and its weights from there.
        filters = [
            [int((row != 0).argmax()), np.trim_zeros(row).tolist()]
            for row in extractor.mel_filters.T
        ]
        sound["mel"] = {"size": extractor.n_fft, "hop": extractor.hop_length, "filters": filters}
        sound["mel"]["frames"] = extractor.nb_max_frames
    length = getattr(extractor, "n_samples", rate)  # Whisper pads a shorter sound with silence
    noise = np.random.default_rng(0).normal(0, 0.1, length).astype(np.float32)
    made = (extractor(x, sampling_rate=rate, return_tensors="pt") for x in (noise, noise[::2]))
    return sound, [each[extractor.model_input_names[0]] for each in made]
